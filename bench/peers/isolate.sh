#!/bin/sh
# Runs a command where the only network is loopback, and where all that it starts ends with it.
set -e

# unshare starts this script again, as process 1.
if [ "$1" != --inside ] || [ $$ != 1 ]; then
  user=
  [ "$(id -u)" = 0 ] || user=--map-root-user
  exec unshare $user --net --uts --pid --fork --kill-child --mount-proc "$0" --inside "$@"
fi
shift

ip link set lo up
# With one address only, glibc takes IPv4 to be unconfigured and resolves nothing.
ip address add 127.0.0.2/8 dev lo
hostname localhost
# Shared memory that a killed peer leaves then goes with the namespace.
mount -t tmpfs tmpfs /dev/shm
# The shell stays as process 1, to reap orphans.
"$@" || exit
