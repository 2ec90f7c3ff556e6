[ -d "$BACKUP" ] || fail "There is no $BACKUP, so install.sh has not run here. If it kept that elsewhere, set BACKUP."
trap unlock EXIT
lock
look_up
# With no record of the state, install.sh stopped before it changed the profile.
before=$(cat -- "$BACKUP/state" 2>/dev/null) || before=unchanged
if [ "$before" = "$state" ] && { [ "$state" = absent ] || is_registered "$BACKUP/profile.xml"; }; then before=unchanged; fi

if [ "$before" != unchanged ]; then
  [ -n "$force" ] || { [ -s "$BACKUP/installed.xml" ] && is_registered "$BACKUP/installed.xml"; } ||
    fail "$APP has been changed since install.sh ran, and this would drop those changes. Pass --force to go on."
  require_idle
fi
case $before in
  enabled) soamreg "$BACKUP/profile.xml" -f ;;
  disabled) soamreg "$BACKUP/profile.xml" -f -d ;;
  absent) soamunreg "$APP" -f ;;
esac
# The change that install.sh lost to may have the same package.
[ ! -e "$BACKUP/added-package" ] || soamview app "$APP" -p 2>/dev/null | grep -qF -- "$PACKAGE" || soamdeploy remove "$PACKAGE" -c "$CONSUMER" -f
rm -f -- "$BACKUP/profile.xml" "$BACKUP/installed.xml" "$BACKUP/state" "$BACKUP/added-package"
rmdir -- "$BACKUP"
echo "$APP is as it was before install.sh."
