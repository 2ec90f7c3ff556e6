set -eu
cd -- "$(dirname -- "$0")"
# Named by the machine, so that a folder that was copied from a test grid brings no state along.
BACKUP=${BACKUP:-backup-$(uname -n)}

fail() {
  printf '%s\n' "$*" >&2
  exit 1
}

force=
reset=
for option in "$@"; do
  case $option in --force) force=1 ;; --reset) reset=1 ;; *) fail "Usage: $0 [--force] [--reset]" ;; esac
done

# Lets one change at a time register a profile, as deploy does: by adding a package as a claim, and listing the others.
claim=
lock() {
  name=$LOCK$(date +%s)999_$(printf %08x $$)
  tar -czf "$BACKUP/lock.tar.gz" SHA256SUMS && soamdeploy add "$name" -p "$BACKUP/lock.tar.gz" -c "$CONSUMER" </dev/null >/dev/null &&
    claim=$name || echo "Cannot add a package to $CONSUMER, so a change that somebody makes at this moment may be lost." >&2
  rm -f -- "$BACKUP/lock.tar.gz"
  for turn in 1 2 3 4 5 6 7 8 9 10; do
    # A claim of 10 minutes ago was left by a process that was killed.
    first=$(soamdeploy view -c "$CONSUMER" 2>/dev/null | awk -v start="$LOCK" -v own="$name" -v now="$(date +%s)" '
      index($1, start) == 1 && $1 != own && substr($1, length(start) + 1, 10) + 600 > now { print ($1 < own ? "earlier" : "later") }')
    case $first in '') return 0 ;; *earlier*) break ;; esac
    sleep "$turn"
  done
  fail "Somebody else is changing $APP right now, and this change lost to theirs. Run it again."
}

unlock() {
  [ -z "$claim" ] || soamdeploy remove "$claim" -c "$CONSUMER" -f >/dev/null || true
  claim=
}
trap 'exit 130' HUP INT TERM

# Sets $state to enabled, disabled or absent.
look_up() {
  status=0
  view=$(soamview app "$APP" -l 2>&1) || status=$?
  case $status:$view in
    81:* | *:*'No applications found'*) state=absent ;;
    0:*) state=$(printf '%s\n' "$view" | grep -qi '^ *Status *: *disabled' && echo disabled || echo enabled) ;;
    *) fail "soamview failed. Source Symphony's profile, and log on. It said: $view" ;;
  esac
}

# Registering a profile ends the application's sessions.
require_idle() {
  [ -z "$force" ] && [ "$state" = enabled ] || return 0
  sessions=$(soamview session "$APP" -s all 2>&1) || true
  printf '%s\n' "$sessions" | grep -Eqi '^ *(SESSION |No .*session)' ||
    fail "Cannot tell whether $APP has open sessions. Pass --force to go on. soamview said: $sessions"
  ! printf '%s\n' "$sessions" | grep -E '^ *[0-9]+ ' | grep -Eqvi '^ *[0-9]+ +(clos|abor)' ||
    fail "$APP has open sessions, which this would end. Stop its clients, or pass --force."
}

# Whether the registered profile is that of a file, apart from its layout.
is_registered() {
  [ "$state" != absent ] && [ "$(soamview app "$APP" -p | tr -d ' \t\r\n')" = "$(tr -d ' \t\r\n' <"$1")" ]
}
