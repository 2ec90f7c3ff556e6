sha256sum --quiet -c SHA256SUMS || fail "A file has changed since it was packaged. Copy the folder again, in binary mode."
[ ! -e "$BACKUP" ] || fail "This was installed from here already. Run back-out.sh, or move $BACKUP away."

# One to a line: the words of the record that a deploy leaves in a profile, and the names of the other variables.
# A service that was added has a check of its own.
given_in() {
  tr '\t\r\n<' '   \n' | awk '
    /^([A-Za-z0-9]+:)?env / {
      split($0, quoted, /["\047]/)
      has[quoted[2]] = 1
      if (quoted[2] !~ /^SOAM_BRIDGE_(DEPLOYED|NODE_FALLBACK)$/) words = words "set:service.env." quoted[2] "\n"
      if (quoted[2] == "SOAM_BRIDGE_DEPLOYED")
        for (i = 1; i <= NF; i++) if (sub(/^override:/, "set:", $i) || $i ~ /^(part|set):/) words = words $i "\n"
    }
    /^\/([A-Za-z0-9]+:)?Service *>/ {
      if (has["SOAM_BRIDGE_NODE"] && !has["SOAM_BRIDGE_NODE_FALLBACK"]) words = words "set:--node\n"
      if (!has["SOAM_BRIDGE_ADDED"]) printf "%s", words
      words = ""
      split("", has)
    }' | sort -u
}

# This script registers the profile as it was packaged, so it can keep nothing that an earlier deploy was given.
require_nothing_dropped() {
  [ -z "$reset$BASE" ] && [ "$state" != absent ] || return 0
  registered=$(soamview app "$APP" -p)
  case $registered in
    *SOAM_BRIDGE_DEPLOYED*) ;;
    *SOAM_BRIDGE_START_LOG* | *"${LOCK%lock_}"????????????????\"*)
      ! grep -q SOAM_BRIDGE_DEPLOYED "$PROFILE" ||
        fail "An earlier soam-bridge deployed $APP, and left no record of its settings and files, which this may drop. Use soam-bridge deploy --from, which finds them, or pass --reset."
      ;;
    *) return 0 ;;
  esac
  dropped=$(printf '%s\n' "$registered" | given_in | grep -vxF -e "$(given_in <"$PROFILE")" | sed 's/^[a-z]*://; s/+/ /g; s/%2a/*/g' | tr '\n' ,)
  [ -z "$dropped" ] ||
    fail "This would drop what $APP was deployed with: $(printf %s "${dropped%,}" | sed 's/,/, /g'). Package again with that, use soam-bridge deploy --from, which keeps settings, or pass --reset."
}

require_nothing_lost() {
  look_up
  require_nothing_dropped
  [ -z "$BASE" ] || [ "$state" = enabled ] || fail "$APP is $state, and a service can be added only to an application that is enabled."
  [ -z "$force" ] && [ "$state" != absent ] || return 0
  if [ -n "$BASE" ]; then
    is_registered "$BASE" ||
      fail "$APP's profile is not the one that the service was added to, and its changes would be lost. Package again with --into."
  else
    registered=$(soamview app "$APP" -p)
    case $registered in *SOAM_BRIDGE_ADDED*) fail "This would drop a service that was added to $APP. Pass --force to go on." ;; esac
    [ -z "$STEM" ] || ! printf '%s' "$registered" | tr '\t\r\n' '   ' | grep -Eo '<([[:alnum:]]+:)?Service [^>]*' |
      grep -Eqv "packageName *= *.${STEM}_[0-9a-f]{16}[\"']" ||
      fail "$APP is registered with a service of its own. Package with --add-service to keep it, or pass --force to replace it."
  fi
  require_idle
}
require_nothing_lost
found=$state
[ "$state" = absent ] || found=$(soamview app "$APP" -p)

# A profile's variables may hold secrets.
mkdir -m 700 -- "$BACKUP" || fail "Set BACKUP to a new folder that you can make."
trap 'unlock; echo "It did not finish. To put things back, run back-out.sh." >&2' EXIT
if [ -n "$PACKAGE" ] && ! soamdeploy view -c "$CONSUMER" 2>/dev/null | awk '{ print $1 }' | grep -qxF -- "$PACKAGE"; then
  soamdeploy add "$PACKAGE" -p "$ARCHIVE" -c "$CONSUMER" </dev/null
  : >"$BACKUP/added-package"
fi
lock
# The transfer can be long.
require_nothing_lost
[ "$found" = "$(if [ "$state" = absent ]; then echo absent; else soamview app "$APP" -p; fi)" ] ||
  fail "Somebody else has changed $APP meanwhile, and this change lost to theirs."
[ "$state" = absent ] || soamview app "$APP" -p >"$BACKUP/profile.xml"
echo "$state" >"$BACKUP/state"
if [ "$state" = absent ]; then soamreg "$PROFILE" </dev/null; else soamreg "$PROFILE" -f; fi
look_up
soamview app "$APP" -p >"$BACKUP/installed.xml"
[ "$state" = enabled ] || fail "$APP is registered but not enabled. $CONSUMER may have another enabled application."
unlock
trap - EXIT
echo "$APP is installed. What it replaced is kept in $BACKUP, for back-out.sh."
