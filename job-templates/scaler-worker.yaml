# Runs a Scaler worker for each core until the Job is deleted. Each worker's id holds the Job's name.
# Needs the values schedulerAddress, and image: one with scaler_worker_manager on its PATH, and the clients' Python.
# soam-bridge adds the Job's name and labels, and the host type's size and walltime.
apiVersion: batch/v1
kind: Job
spec:
  template:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: "{image}"
          # On TERM the workers leave the scheduler, which hands their tasks to others at once.
          command: [scaler_worker_manager, baremetal_native, "{schedulerAddress}"]
          args:
            - --mode=fixed
            - --max-task-concurrency={nCorePerNode}
            - --worker-manager-id={workerID}
            - --worker-type={workerID}
