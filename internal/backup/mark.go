package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// markPollPause is the time between two reads of the mark by a restore that is verifying its backups.
const markPollPause = time.Second

// errAbandoned ends a run of a restore that somebody has given up.
var errAbandoned = fmt.Errorf("%w: it was stopped with restore --abandon", kv.ErrUnavailable)

// Unfinished reports whether a cluster with this restore mark holds only part of a backup.
func Unfinished(mark *api.RestoreMark) bool { return mark.GetBackup() != "" && !mark.Finished }

// abandonedSince reports whether AbandonRestore was called between two reads of the mark.
func abandonedSince(earlier, later *api.RestoreMark) bool {
	return later.Abandoned && later.Run != earlier.Run
}

// Warning describes the mark of an unfinished restore to the user.
func Warning(mark *api.RestoreMark) string {
	return fmt.Sprintf("the restore of %s has not finished, so keys may be missing; unless it is still running, "+
		"run it again, or accept the keys as they are with shardctl restore --abandon", subject(mark))
}

// subject names what a mark's restore restores.
func subject(mark *api.RestoreMark) string {
	if mark.Keys == nil {
		return "backup " + mark.Backup
	}
	return meta.RangeFrom(mark.Keys).Words() + " from backup " + mark.Backup
}

func readMark(ctx context.Context, admin *kv.Admin) (*api.RestoreMark, error) {
	return kv.Ask(ctx, admin, api.AdminClient.LastRestore, &api.LastRestoreRequest{})
}

// replaceMark stores a restore mark if the cluster's present mark has the revision mark.Revision, and then sets that field
// to the new mark's revision. If another run has replaced the mark meanwhile, the error is that of replacedBy.
func replaceMark(ctx context.Context, admin *kv.Admin, mark *api.RestoreMark) error {
	found, err := kv.Order(ctx, admin, kv.Persistent, api.AdminClient.MarkRestore, mark)
	if err != nil {
		return err
	}
	if found.Run != mark.Run {
		return replacedBy(found)
	}
	mark.Revision = found.Revision
	return nil
}

// replacedBy is the error of a run that has found another's mark.
func replacedBy(found *api.RestoreMark) error {
	if found.Abandoned {
		return errAbandoned
	}
	return kv.ErrSuperseded
}

// AbandonRestore stops any restore that is running, gives up one that has not finished, and reports whether there was such a one.
// It takes over the mark, so that no run can begin to load or can finish. Then it seals the shards, so that none can store
// anything more, and only then clears the mark.
func AbandonRestore(ctx context.Context, conn *kv.Conn, report func(Progress)) (abandoned bool, err error) {
	t := &tracker{report: report}
	t.enter(stageFinishing)
	mark, err := takeOverMark(ctx, conn.Admin)
	if err != nil || !Unfinished(mark) {
		return false, err
	}
	if err := fenceAndClear(ctx, conn, mark, t); err != nil {
		return false, errPartlyDone(err, "no key was changed, and it is safe to repeat")
	}
	return true, nil
}

// takeOverMark makes the mark that of an abandonment, and leaves what it says of the keys as it is.
func takeOverMark(ctx context.Context, admin *kv.Admin) (*api.RestoreMark, error) {
	for {
		mark, err := readMark(ctx, admin)
		if err != nil || mark.Abandoned && Unfinished(mark) {
			return mark, err
		}
		mark.Run, mark.Abandoned, mark.Compacted = rand.Text(), true, 0
		err = replaceMark(ctx, admin, mark)
		if !errors.Is(err, kv.ErrSuperseded) && !errors.Is(err, errAbandoned) {
			return mark, err
		}
	}
}

func fenceAndClear(ctx context.Context, conn *kv.Conn, mark *api.RestoreMark, t *tracker) error {
	etcd, err := conn.Admin.Etcd(ctx)
	if err != nil {
		return err
	}
	sealAfter(conn, mark, etcd)
	restored := scope{mark.Keys}
	// This read finds all the shards, which are then sealed at once. One by one, the seals would only follow a running restore.
	if _, err := conn.Revision(ctx, restored.keys()); err != nil {
		return err
	}
	sealed, err := restored.seal(ctx, conn, 0, t)
	if err != nil {
		return err
	}
	cleared := &api.RestoreMark{Run: mark.Run, Revision: mark.Revision, Abandoned: true}
	if etcd && restored.whole() {
		cleared.Compacted = int64(sealed)
		if err := adoptLeasedKeys(ctx, conn, mark.Run, t); err != nil {
			return err
		}
	}
	return replaceMark(ctx, conn.Admin, cleared)
}

// sealAfter puts the next seals above those of the run that has left a mark. In an etcd cluster the counter sees to that, and
// the mark's revision is of another kind.
func sealAfter(conn *kv.Conn, mark *api.RestoreMark, etcd bool) {
	if !etcd {
		conn.Observe(meta.Revision(mark.Revision))
	}
}
