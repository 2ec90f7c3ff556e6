#!/bin/bash
{resourceDirectives}
# Makes this node a Symphony compute host until the job ends.
# Needs the value egoTop: an installation that the node can see, already set up to join the cluster.

# lim is EGO's first daemon. A host that is already up is somebody else's, and this job's end would shut it down.
if grep -qsx lim /proc/[0-9]*/comm; then
  echo "EGO already runs on $HOSTNAME. Borrow whole nodes, from a queue that has no Symphony hosts." >&2
  exit 1
fi

export SOAM_BRIDGE_REQUEST={workerID} SOAM_BRIDGE_CORES={nCorePerNode}
. {egoTop}/profile.platform || exit

# Reclaimed tasks run again elsewhere without using a retry, unlike those of a host that just vanishes. It needs
# a cluster administrator's logon on this node, and finds nothing to do if the host has been given back already.
leave() {
  for host in "$HOSTNAME" "$SOAM_BRIDGE_REQUEST"; do
    timeout -s KILL 5 egosh resource close -reclaim "$host" </dev/null &&
      timeout -s KILL 5 egosh resource remove "$host" </dev/null && break
  done
  egosh ego shutdown -f
}

# Grid Engine warns of a kill with USR2, and of a suspension with USR1. EGO's daemons inherit this, and ignore both.
trap '' USR1 USR2
# A cancellation that comes while EGO starts must still shut it down.
cancelled=
trap 'cancelled=yes' TERM INT
egosh ego start -f || exit
trap 'trap "" TERM USR2; kill "$sleeper" 2>/dev/null; leave' EXIT
trap 'exit 0' TERM INT USR2
[ -z "$cancelled" ] || exit 0

# At the walltime the batch system signals EGO and its tasks too, so the job leaves up to 30 s sooner. 0 is no limit.
walltime={requestWalltime}
end=$((walltime - (walltime < 3600 ? walltime / 120 : 30)))
while ((walltime == 0 || SECONDS < end)); do
  sleep $((walltime == 0 ? 3600 : end - SECONDS)) &
  sleeper=$!
  wait "$sleeper"
done
