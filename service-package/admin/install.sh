sha256sum --quiet -c SHA256SUMS || fail "A file has changed since it was packaged. Copy the folder again, in binary mode."
[ ! -e "$BACKUP" ] || fail "This was installed from here already. Run back-out.sh, or move $BACKUP away."
look_up
[ -z "$BASE" ] || [ -n "$force" ] || is_registered "$BASE" ||
  fail "$APP's profile is not the one that the service was added to, and its changes would be lost. Package again with --into."
require_idle

# A profile's variables may hold secrets.
mkdir -m 700 -- "$BACKUP" || fail "Set BACKUP to a new folder that you can make."
trap 'echo "It did not finish. To put things back, run back-out.sh." >&2' EXIT
[ "$state" = absent ] || soamview app "$APP" -p >"$BACKUP/profile.xml"
echo "$state" >"$BACKUP/state"
if [ -n "$PACKAGE" ] && ! soamdeploy view -c "$CONSUMER" 2>/dev/null | awk '{ print $1 }' | grep -qxF -- "$PACKAGE"; then
  soamdeploy add "$PACKAGE" -p "$ARCHIVE" -c "$CONSUMER" </dev/null
  : >"$BACKUP/added-package"
fi
soamreg "$PROFILE" -f
look_up
soamview app "$APP" -p >"$BACKUP/installed.xml"
[ "$state" = enabled ] || fail "$APP is registered but not enabled. $CONSUMER may have another enabled application."
trap - EXIT
echo "$APP is installed. What it replaced is kept in $BACKUP, for back-out.sh."
