# Kills all that a runner's children have started, once the runner has gone, however it died. Both runners use it.
# Each line of input replaces the list of process groups to kill. It acts when the input ends, or at the line "end".
# What has left those groups is found by its mark, which starts with $1.
PATH=/usr/local/bin:/usr/bin:/bin
groups=
while read -r line && [ "$line" != end ]; do groups=$line; done
[ -z "$groups" ] || kill -s KILL -- $groups
# Twice, since a process may fork while it is being found.
for round in 1 2; do
  for file in $(grep -lsaE "(SOAM_BRIDGE_TREE=|^Max file locks +)$1" /proc/[0-9]*/environ /proc/[0-9]*/limits); do
    file=${file#/proc/}
    kill -s KILL "${file%/*}"
  done
done
