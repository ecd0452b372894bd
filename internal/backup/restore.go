package backup

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Restored is the result of a restore.
type Restored struct {
	Manifest *Manifest
	// Sealed is the highest revision of the restore's latest seals. At the end, the cluster's history begins there.
	Sealed meta.Revision
	// Notes says in words what was not restored as it was in the backup.
	Notes []string
}

// Restore verifies a backup, and loads it into a cluster that is empty or holds an unfinished restore of the same backup.
func Restore(ctx context.Context, conn *kv.Conn, dir string, report func(Progress)) (Restored, error) {
	source, err := OpenVerified(ctx, dir, report)
	if err != nil {
		return Restored{}, err
	}
	defer source.Close()
	r := &restore{Restored: Restored{Manifest: source.Manifest}, conn: conn, source: source, tracker: &tracker{report: report}}
	r.tracker.Total, _ = source.Totals()
	if err := r.begin(ctx); err != nil {
		return Restored{}, err
	}
	if err := r.run(ctx); err != nil {
		return Restored{}, errPartlyDone(err, "the cluster is restored in part, and the same restore can be run again")
	}
	return r.Restored, nil
}

// AbandonRestore gives up a restore that has not finished, and reports whether there was one. It seals the shards, so that
// a run which is still alive can store nothing more, and then clears the mark.
func AbandonRestore(ctx context.Context, conn *kv.Conn, report func(Progress)) (abandoned bool, err error) {
	t := &tracker{report: report}
	t.enter(stageFinishing)
	last, err := kv.Ask(ctx, conn.Admin, api.AdminClient.LastRestore, &api.LastRestoreRequest{})
	if err != nil || !Unfinished(last) {
		return false, err
	}
	conn.Observe(meta.Revision(last.Revision)) // This puts the new seals above those of the run that left the mark.
	_, err = conn.Bulk.Seal(ctx, 0, t.step)
	if err == nil {
		err = replaceMark(ctx, conn.Admin, &api.RestoreMark{Run: rand.Text(), Revision: last.Revision})
	}
	if err != nil {
		return false, errPartlyDone(err, "no key was changed, and it is safe to repeat")
	}
	return true, nil
}

// Unfinished reports whether a cluster with this restore mark holds only part of a backup.
func Unfinished(mark *api.RestoreMark) bool { return mark.GetBackup() != "" && !mark.Finished }

// Warning describes the mark of an unfinished restore to the user.
func Warning(mark *api.RestoreMark) string {
	return fmt.Sprintf("the restore of backup %s has not finished, so keys may be missing; unless it is still running, "+
		"run it again, or accept the keys as they are with shardctl restore --abandon", mark.Backup)
}

// replaceMark stores a restore mark if the cluster's present mark has the revision mark.Revision, and then sets that field
// to the new mark's revision. If another run has replaced the mark meanwhile, the error is ErrSuperseded.
func replaceMark(ctx context.Context, admin *kv.Admin, mark *api.RestoreMark) error {
	found, err := kv.Order(ctx, admin, kv.Persistent, api.AdminClient.MarkRestore, mark)
	if err != nil {
		return err
	}
	if found.Run != mark.Run {
		return kv.ErrSuperseded
	}
	mark.Revision = found.Revision
	return nil
}

// restore is one run of a restore. Two things make it safe to interrupt and to repeat. The restore mark, in the system
// shard, says which backup the cluster's keys come from until they are all there. A seal in each shard fences off the
// loads of all earlier runs, however long their processes were paused.
type restore struct {
	Restored
	conn    *kv.Conn
	source  *Reader
	tracker *tracker
	mark    *api.RestoreMark
	// ahead is how far the backup's clocks were ahead of this cluster's time.
	ahead clockLead
}

// begin seals the shards and stores the mark, and changes no key. The mark replaces only the one that was read before the
// seals, so a run that gets through has sealed after every earlier run, and any later run will seal after this one.
func (r *restore) begin(ctx context.Context) error {
	r.tracker.enter(stagePreparing)
	last, err := kv.Ask(ctx, r.conn.Admin, api.AdminClient.LastRestore, &api.LastRestoreRequest{})
	if err != nil {
		return err
	}
	if err := r.checkEmpty(ctx, last); err != nil {
		return err
	}
	if err := r.measureClockLead(ctx); err != nil {
		return err
	}
	if err := r.seal(ctx); err != nil {
		return err
	}
	// Another run may have been about to store its first keys.
	if err := r.checkEmpty(ctx, last); err != nil {
		return err
	}
	r.mark = &api.RestoreMark{Backup: r.source.ID, Run: rand.Text(), Revision: last.Revision}
	return replaceMark(ctx, r.conn.Admin, r.mark)
}

// checkEmpty refuses a cluster that holds keys, unless they are from an unfinished restore of the same backup.
func (r *restore) checkEmpty(ctx context.Context, last *api.RestoreMark) error {
	if last.Backup == r.source.ID && !last.Finished {
		return nil
	}
	for page, err := range r.conn.ScanSteps(ctx, kv.Query{Limit: 1, KeysOnly: true}, r.tracker.step) {
		if err != nil || len(page.Rows) == 0 {
			return err
		}
	}
	const remedy = "restore into a new cluster, or empty this one with shardctl del --all"
	switch {
	case last.Backup == r.source.ID:
		return fmt.Errorf("%w: the cluster holds keys, and a restore of this backup has finished in it already; to start over, %s",
			kv.ErrInvalid, remedy)
	case Unfinished(last):
		return fmt.Errorf("%w: the cluster holds keys from an unfinished restore of another backup, %s; run that again, %s",
			kv.ErrInvalid, last.Backup, remedy)
	default:
		return fmt.Errorf("%w: the cluster holds keys; %s", kv.ErrInvalid, remedy)
	}
}

// seal ends the history of every shard at a revision above the backup's.
func (r *restore) seal(ctx context.Context) (err error) {
	r.Sealed, err = r.conn.Bulk.Seal(ctx, r.source.Revision, r.tracker.step)
	return err
}

// run restores everything, seals the shards again so that nobody can read a half-restored past, and marks the end.
func (r *restore) run(ctx context.Context) error {
	// The bars come first, so that no barred certificate can read the keys. The keys that expire come after the others, so
	// that a long restore does not use up their holders' time to renew them.
	steps := []func(context.Context) error{r.restoreBars, r.loadPermanent, r.loadExpiring, r.restoreSettings, r.restoreGrants, r.seal}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	r.mark.Finished = true
	return replaceMark(ctx, r.conn.Admin, r.mark)
}
