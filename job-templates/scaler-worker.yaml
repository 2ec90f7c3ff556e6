# Runs a Scaler worker for each core until the Job is deleted. Each worker's id holds the Job's name.
# Needs the values schedulerAddress, and image: one whose python3 has Scaler, and is of the clients' version.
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
          # The program is Scaler's own worker manager, with workers that finish their tasks before the host is given back.
          # On TERM the workers leave the scheduler, which hands their tasks to others at once.
          command: [python3, -c, "{scalerWorkerProgram}"]
          args:
            - baremetal_native
            - "{schedulerAddress}"
            - --per-worker-capabilities={scalerCapabilities}
            - --mode=fixed
            - --max-task-concurrency={nCorePerNode}
            - --worker-manager-id={workerID}
            - --worker-type={workerID}
