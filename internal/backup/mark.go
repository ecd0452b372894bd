package backup

import (
	"fmt"

	"github.com/shardd/shardd/api"
)

// Unfinished reports whether a cluster with this mark holds a backup in part.
func Unfinished(mark *api.RestoreMark) bool { return mark.GetBackup() != "" && !mark.Finished }

// Warning puts such a mark in words.
func Warning(mark *api.RestoreMark) string {
	return fmt.Sprintf("the restore of backup %s has not finished, so keys may be missing; unless it is still running, "+
		"run it again, or accept the keys as they are with shardctl restore --abandon", mark.Backup)
}
