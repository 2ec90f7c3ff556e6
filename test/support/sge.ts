import { startIsolated } from "./batch-systems.js";
import { scratch } from "./processes.js";

const SCRIPT = String.raw`
  cd "$SGE_ROOT"
  for name in bin lib util utilbin; do ln -s /var/lib/gridengine/$name .; done
  mkdir -p default/common spool/spooldb spool/qmaster spool/execd
  share=/usr/share/gridengine
  tools=/usr/lib/gridengine
  here="s|/var/spool/gridengine|$PWD/spool|"
  # with KEY VALUE...: filters one of SGE's listings, changing those keys.
  with() { if [ $# = 0 ]; then cat; else sed "s|^$1 .*|$1 $2|" | { shift 2; with "$@"; }; fi; }

  sed "$here" $share/default-bootstrap | with admin_user none >default/common/bootstrap
  echo localhost >default/common/act_qmaster
  awk '$1 == "127.0.0.1" { for (i = 2; i <= NF; i++) if ($i != "localhost") names = names " " $i }
       END { print "localhost" names }' /etc/hosts >default/common/host_aliases
  sed "$here" $share/default-configuration |
    with mailer /bin/true min_uid 0 min_gid 0 login_shells none load_report_time 0:0:2 \
      reporting_params "accounting=true reporting=false flush_time=0:0:1 accounting_flush_time=0:0:0" >configuration
  $tools/spoolinit berkeleydb libspoolb "$PWD/spool/spooldb" init
  $tools/spooldefaults configuration configuration
  $tools/spooldefaults complexes $share/util/resources/centry
  $tools/spooldefaults usersets $share/util/resources/usersets
  $tools/spooldefaults managers root

  sge_qmaster
  until qconf -sh >/dev/null 2>&1; do sleep 0.1; done
  qconf -as localhost
  qconf -ssconf | with schedule_interval 0:0:1 >scheduler
  qconf -Msconf scheduler
  sge_execd
  for pe in 'smp $pe_slots' 'mpi $fill_up'; do
    set -- $pe
    printf '%s\n' "pe_name $1" "slots 999" "user_lists NONE" "xuser_lists NONE" "start_proc_args NONE" \
      "stop_proc_args NONE" "allocation_rule $2" "control_slaves FALSE" "job_is_first_task TRUE" "urgency_slots min" \
      "accounting_summary FALSE" "qsort_args NONE" >pe
    qconf -Ap pe
  done
  qconf -sq | with qname all.q hostlist localhost slots "$SLOTS" pe_list "smp mpi" load_thresholds NONE \
    tmpdir "$TMPDIR" notify 0:0:2 >queue
  qconf -Aq queue
  while qstat -f -qs u | grep -q all.q; do sleep 0.1; done`;

/** A real Grid Engine with one queue instance, all.q@localhost, and the parallel environments `smp` and `mpi`. */
export function startSge({ slots = 4 } = {}) {
  const commands = ["qsub", "qstat", "qdel", "qmod", "qconf", "qacct", "qhost", "qrsub", "qrdel"];
  return startIsolated(SCRIPT, commands, {
    SGE_ROOT: scratch("sge"),
    SGE_CELL: "default",
    SGE_QMASTER_PORT: "6444",
    SGE_EXECD_PORT: "6445",
    SLOTS: String(slots),
  });
}
