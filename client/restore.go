package client

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Restored is what came of [Admin.Restore].
type Restored struct {
	Backup Backup
	// Revision is where the cluster's history now begins.
	Revision int64
	// Notes says in words which settings were not restored and why, and whose grants were left out or withheld.
	Notes []string
}

// Restore verifies a backup and loads it into a cluster of any size. The keys get new revisions, above the backup's,
// and any read or watch from before the end of the restore fails with [ErrCompacted]. They keep their expiries, except
// that holders first get the time to renew that follows an outage.
//
// It lets nobody in. The backup's bars are added, and its grants are left out if it is this cluster's own. Otherwise
// they are withheld until [Admin.Reinstate].
//
// It is [ErrInvalid] if the backup is not sound, or if the cluster holds keys, unless those are from a restore of the
// same backup that did not finish. So after [ErrUnknownOutcome], call it again. Nothing else should write meanwhile.
func (a *Admin) Restore(ctx context.Context, dir string, report func(Progress)) (Restored, error) {
	t := &tracker{report: report}
	source, err := openVerified(ctx, dir, t)
	if err != nil {
		return Restored{}, fmt.Errorf("restore: %w", err)
	}
	defer source.Close()
	t.Keys = 0
	r := &restore{Admin: a, source: source, tracker: t}
	if err := r.begin(ctx); err != nil {
		return Restored{}, fmt.Errorf("restore: %w", err)
	}
	if err := r.run(ctx); err != nil {
		return Restored{}, fmt.Errorf("restore: %w", errInPart(err, "the cluster is restored in part, and the same restore can be run again"))
	}
	return Restored{Backup: backupOf(source.Manifest), Revision: int64(r.sealed), Notes: r.notes}, nil
}

// AbandonRestore gives up a restore that has not finished, and reports whether there was one. The keys stay as they
// are, and count from then on as the cluster's own, so [Admin.Status] and [Admin.Backup] no longer mind them.
// Like the end of a restore it ends the history, and a run that is still alive can store nothing more.
func (a *Admin) AbandonRestore(ctx context.Context, report func(Progress)) (abandoned bool, err error) {
	t := &tracker{report: report}
	t.enter(StageFinishing)
	last, err := a.conn.LastRestore(ctx)
	if err != nil {
		return false, fmt.Errorf("abandon the restore: %w", err)
	}
	if !backup.Unfinished(last) {
		return false, nil
	}
	a.conn.Observe(meta.Revision(last.Revision)) // So these seals are above those of the run that left the mark.
	if _, err = a.conn.Seal(ctx, 0, t.step); err == nil {
		err = a.conn.MarkRestore(ctx, &api.RestoreMark{Run: rand.Text(), Revision: last.Revision})
	}
	if err != nil {
		return false, fmt.Errorf("abandon the restore: %w", errInPart(err, "no key was changed, and it is safe to repeat"))
	}
	return true, nil
}

// restore is one run. A mark in the system shard says which backup the cluster's keys are from until that is all there,
// and a seal in each shard stops the loads of all earlier runs, however long their processes were paused.
type restore struct {
	*Admin
	source  *backup.Reader
	tracker *tracker
	mark    *api.RestoreMark
	// sealed is the highest revision of this run's last seals.
	sealed meta.Revision
	notes  []string
	// ahead is how far the backup's clocks were ahead of this cluster's time.
	ahead clockLead
}

// begin changes no key. Its mark replaces only the one that it read before its seals, so a run that gets through has
// sealed after every earlier one, and any later one will seal after it.
func (r *restore) begin(ctx context.Context) error {
	r.tracker.enter(StagePreparing)
	last, err := r.conn.LastRestore(ctx)
	if err != nil {
		return err
	}
	if err := r.checkVacant(ctx, last); err != nil {
		return err
	}
	if r.ahead, err = r.backupAhead(ctx); err != nil {
		return err
	}
	if r.sealed, err = r.conn.Seal(ctx, r.source.Revision, r.tracker.step); err != nil {
		return err
	}
	// Another run may have been about to store its first keys.
	if err := r.checkVacant(ctx, last); err != nil {
		return err
	}
	r.mark = &api.RestoreMark{Backup: r.source.ID, Run: rand.Text(), Revision: last.Revision}
	return r.conn.MarkRestore(ctx, r.mark)
}

func (r *restore) checkVacant(ctx context.Context, last *api.RestoreMark) error {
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
		return fmt.Errorf("%w: the cluster holds keys, and a restore of this backup has finished in it already; to start over, %s", ErrInvalid, remedy)
	case backup.Unfinished(last):
		return fmt.Errorf("%w: the cluster holds keys from an unfinished restore of another backup, %s; run that again, %s", ErrInvalid, last.Backup, remedy)
	default:
		return fmt.Errorf("%w: the cluster holds keys; %s", ErrInvalid, remedy)
	}
}

func (r *restore) run(ctx context.Context) (err error) {
	// These come first, so that no barred certificate can read the keys.
	if err := r.restoreBars(ctx); err != nil {
		return err
	}
	r.tracker.enter(StageCopying)
	if err := r.loadPermanent(ctx); err != nil {
		return err
	}
	// These come last, so that a long restore does not use up their holders' time to renew them.
	if err := r.loadExpiring(ctx); err != nil {
		return err
	}
	r.tracker.enter(StageFinishing)
	if err := r.restoreSettings(ctx); err != nil {
		return err
	}
	if err := r.restoreGrants(ctx); err != nil {
		return err
	}
	if r.sealed, err = r.conn.Seal(ctx, r.source.Revision, r.tracker.step); err != nil {
		return err
	}
	r.mark.Finished = true
	return r.conn.MarkRestore(ctx, r.mark)
}
