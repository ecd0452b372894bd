# Names a verified backup after the time, and only then removes all but the newest KEEP.
set -eu

cd /backups
mv "partial-$POD_NAME" "backup-$(date -u +%Y-%m-%d-%H%M%S)"
ls -d backup-* | sort -r | tail -n "+$((KEEP + 1))" | while read -r old; do
  rm -rf "$old"
done
