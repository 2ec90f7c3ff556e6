set -eu
cd -- "$(dirname -- "$0")"
# Named by the machine, so that a folder that was copied from a test grid brings no state along.
BACKUP=${BACKUP:-backup-$(uname -n)}

fail() {
  printf '%s\n' "$*" >&2
  exit 1
}

case $* in '' | --force) force=$* ;; *) fail "Usage: $0 [--force]" ;; esac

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
