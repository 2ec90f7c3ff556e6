sha256sum --quiet -c SHA256SUMS || fail "A file has changed since it was packaged. Copy the folder again, in binary mode."
[ ! -e "$BACKUP" ] || fail "This was installed from here already. Run back-out.sh, or move $BACKUP away."

require_nothing_lost() {
  look_up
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

# A profile's variables may hold secrets.
mkdir -m 700 -- "$BACKUP" || fail "Set BACKUP to a new folder that you can make."
trap 'echo "It did not finish. To put things back, run back-out.sh." >&2' EXIT
if [ -n "$PACKAGE" ] && ! soamdeploy view -c "$CONSUMER" 2>/dev/null | awk '{ print $1 }' | grep -qxF -- "$PACKAGE"; then
  soamdeploy add "$PACKAGE" -p "$ARCHIVE" -c "$CONSUMER" </dev/null
  : >"$BACKUP/added-package"
  # The transfer can be long.
  require_nothing_lost
fi
[ "$state" = absent ] || soamview app "$APP" -p >"$BACKUP/profile.xml"
echo "$state" >"$BACKUP/state"
soamreg "$PROFILE" -f
look_up
soamview app "$APP" -p >"$BACKUP/installed.xml"
[ "$state" = enabled ] || fail "$APP is registered but not enabled. $CONSUMER may have another enabled application."
trap - EXIT
echo "$APP is installed. What it replaced is kept in $BACKUP, for back-out.sh."
