# Makes a pod a Symphony compute host, named like its Job, until the Job is deleted.
# Needs the values image, and egoTop: an installation in that image, already set up to join the cluster.
# soam-bridge adds the Job's name and labels, and the host type's size and walltime.
# Symphony's management hosts must be able to reach the pod. If they need its name in DNS, add a subdomain.
apiVersion: batch/v1
kind: Job
spec:
  template:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: host
          image: "{image}"
          env:
            - { name: EGO_TOP, value: "{egoTop}" }
            - { name: SOAM_BRIDGE_REQUEST, value: "{workerID}" }
            - { name: SOAM_BRIDGE_CORES, value: "{nCorePerNode}" }
          command: [/bin/bash, -c]
          args:
            - |
              . "$EGO_TOP/profile.platform" || exit
              # Kubernetes signals only this shell, so EGO is still up to hand its tasks back without using a retry.
              # That needs a cluster administrator's logon, and finds nothing to do if the host has been given back.
              leave() {
                timeout -s KILL 5 egosh resource close -reclaim "$SOAM_BRIDGE_REQUEST" </dev/null &&
                  timeout -s KILL 5 egosh resource remove "$SOAM_BRIDGE_REQUEST" </dev/null
                egosh ego shutdown -f
              }
              # A deletion that comes while EGO starts must still shut it down.
              deleted=
              trap 'deleted=yes' TERM INT
              egosh ego start -f || exit
              trap 'trap "" TERM; kill "$sleeper" 2>/dev/null; leave' EXIT
              trap 'exit 0' TERM INT
              [ -z "$deleted" ] || exit 0
              while :; do
                sleep 3600 &
                sleeper=$!
                wait "$sleeper"
              done
