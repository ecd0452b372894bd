package backup

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Restored is the result of a restore.
type Restored struct {
	// Backup is the chain's last, whose settings, grants, bars and boundaries are restored.
	Backup *Manifest
	// Keys counts those that were stored.
	Keys int64
	// Sealed is the highest revision of the restore's latest seals. At the end, it is above that of every key that was stored,
	// and after a restore of the whole cluster the history begins there.
	Sealed meta.Revision
	// Notes says in words what was not restored as it was in the backup.
	Notes []string
}

// Restore verifies a full backup and its increments, and loads them into a cluster that is empty or holds an unfinished
// restore of the same.
func Restore(ctx context.Context, conn *kv.Conn, sources []Source, report func(Progress)) (Restored, error) {
	return (&restore{conn: conn, tracker: &tracker{report: report}}).from(ctx, sources)
}

// RestoreRange is Restore for only the keys of a range, which alone must be empty. It leaves all else as it is: the other
// keys, the history, the settings, the grants and the bars.
func RestoreRange(ctx context.Context, conn *kv.Conn, keys meta.Range, sources []Source, report func(Progress)) (Restored, error) {
	keys = kv.Clip(keys)
	if keys.Intersect(meta.Range{Start: "\x00"}).Empty() {
		return Restored{}, fmt.Errorf("%w: no key can lie in the range", kv.ErrInvalid)
	}
	return (&restore{conn: conn, scope: scope{keys.Proto()}, tracker: &tracker{report: report}}).from(ctx, sources)
}

// scope is what a restore restores: one range into a cluster that is in use, or with no span the whole cluster.
type scope struct{ span *api.Span }

func (s scope) whole() bool { return s.span == nil }

func (s scope) keys() meta.Range { return meta.RangeFrom(s.span) }

func (s scope) equal(other scope) bool { return s.whole() == other.whole() && s.keys() == other.keys() }

// seal stops the loads of earlier runs, at revisions above a given one. For the whole cluster it also ends the history.
func (s scope) seal(ctx context.Context, conn *kv.Conn, above meta.Revision, t *tracker) (meta.Revision, error) {
	if s.whole() {
		return conn.Bulk.Seal(ctx, above, t.step)
	}
	return conn.Bulk.Fence(ctx, s.keys(), above, t.step)
}

// restore is one run of a restore. Two things make it safe to interrupt and to repeat. The restore mark, in the system
// shard, says which backup the cluster's keys come from until they are all there. A seal in each shard fences off the
// loads of all earlier runs, however long their processes were paused.
type restore struct {
	Restored
	conn    *kv.Conn
	scope   scope
	chain   *chain
	tracker *tracker
	mark    *api.RestoreMark
	// ahead is how far the backup's clocks were ahead of this cluster's time.
	ahead clockLead
	// etcd says that the cluster which is restored into is an etcd cluster.
	etcd   bool
	leases *leaseSet
}

// from verifies a chain of backups, and restores it.
func (r *restore) from(ctx context.Context, sources []Source) (Restored, error) {
	r.tracker.enter(stagePreparing)
	first, err := readMark(ctx, r.conn.Admin)
	if err != nil {
		return Restored{}, err
	}
	r.etcd, err = r.conn.Admin.Etcd(ctx)
	if err != nil {
		return Restored{}, err
	}
	r.chain, err = r.verify(ctx, sources, first)
	if err != nil {
		return Restored{}, err
	}
	defer r.chain.close()
	r.Backup = r.chain.newest().Manifest
	r.leases = newLeaseSet(r.Backup.Leases)
	r.tracker.restart(r.expectedKeys())
	if err := r.begin(ctx, first); err != nil {
		return Restored{}, err
	}
	if err := r.run(ctx); errors.Is(err, errAbandoned) {
		return Restored{}, errPartlyDone(err, "the keys that it had stored stay")
	} else if err != nil {
		return Restored{}, errPartlyDone(err, "the cluster is restored in part, and the same restore can be run again")
	}
	return r.Restored, nil
}

// verify reads and checks the chain. That may take hours, or wait for a pipe, so it stops if the restore is abandoned meanwhile.
func (r *restore) verify(ctx context.Context, sources []Source, first *api.RestoreMark) (*chain, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for flow.Sleep(ctx, markPollPause) {
			// A failure can be ignored, since begin reads the mark again.
			if last, err := readMark(ctx, r.conn.Admin); err == nil && abandonedSince(first, last) {
				stop(errAbandoned)
			}
		}
	}()
	c, err := readChain(ctx, sources, true, r.tracker)
	if err != nil && errors.Is(context.Cause(ctx), errAbandoned) {
		return nil, errAbandoned
	}
	return c, err
}

// expectedKeys is how many keys will be stored, or 0 if only the merge of the chain can tell.
func (r *restore) expectedKeys() (keys int64) {
	if len(r.chain.links) == 1 && r.scope.whole() {
		keys, _ = r.Backup.Totals()
	}
	return keys
}

// begin seals the shards and stores the mark, and changes no key. The mark replaces only the one that was read before the
// seals, so a run that gets through has sealed after every earlier run, and any later run will seal after this one.
// First is the mark from before the backups were verified.
func (r *restore) begin(ctx context.Context, first *api.RestoreMark) error {
	r.tracker.enter(stagePreparing)
	last, err := readMark(ctx, r.conn.Admin)
	if err != nil {
		return err
	}
	if abandonedSince(first, last) {
		return errAbandoned
	}
	sealAfter(r.conn, last, r.etcd)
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
	r.mark = &api.RestoreMark{Backup: r.Backup.ID, Keys: r.scope.span, Run: rand.Text(), Revision: last.Revision}
	return replaceMark(ctx, r.conn.Admin, r.mark)
}

// checkEmpty refuses to restore over keys, unless they are from an unfinished run of the same restore. It also refuses a
// range while another restore is unfinished, since the cluster would forget that one.
func (r *restore) checkEmpty(ctx context.Context, last *api.RestoreMark) error {
	same := last.Backup == r.Backup.ID && r.scope.equal(scope{last.Keys})
	switch {
	case same && !last.Finished:
		return nil
	case Unfinished(last) && !r.scope.whole():
		return fmt.Errorf("%w: %s", kv.ErrInvalid, Warning(last))
	}
	for page, err := range r.conn.ScanSteps(ctx, kv.Query{Range: r.scope.keys(), Limit: 1, KeysOnly: true}, r.tracker.step) {
		if err != nil || len(page.Rows) == 0 {
			return err
		}
	}
	const remedy = "restore into a new cluster, or empty this one with shardctl del --all"
	switch {
	case !r.scope.whole():
		return fmt.Errorf("%w: the range is not empty; to replace %s with the backup's, first delete them with shardctl del",
			kv.ErrInvalid, r.scope.keys().Words())
	case same:
		return fmt.Errorf("%w: the cluster holds keys, and a restore of this backup has finished in it already; to start over, %s",
			kv.ErrInvalid, remedy)
	case Unfinished(last) && last.Keys == nil:
		return fmt.Errorf("%w: the cluster holds keys from an unfinished restore of another backup, %s; run that again, %s",
			kv.ErrInvalid, last.Backup, remedy)
	default:
		return fmt.Errorf("%w: the cluster holds keys; %s", kv.ErrInvalid, remedy)
	}
}

// seal seals the restore's shards at a revision above the backup's.
func (r *restore) seal(ctx context.Context) (err error) {
	above := r.Backup.Revision
	if r.keepsEtcdFields() {
		above += meta.RevisionLeap // The cluster may have gone on after the backup, and its clients remember those revisions.
	}
	r.Sealed, err = r.scope.seal(ctx, r.conn, above, r.tracker)
	return err
}

// keepsEtcdFields reports whether keys keep their revisions, their versions and their leases.
func (r *restore) keepsEtcdFields() bool { return r.etcd && r.Backup.Etcd && r.scope.whole() }

// run restores everything, and marks the end. Before that it seals the shards again, so that nobody can read the past of a
// half-restored cluster.
func (r *restore) run(ctx context.Context) error {
	// The bars come first, so that no barred certificate can read the keys. The keys that expire come after the others, so
	// that a long restore does not use up their holders' time to renew them. For the same reason the leases come after their keys.
	steps := []func(context.Context) error{
		r.restoreBars, r.revokeLeases, r.loadPermanent, r.loadExpiring, r.grantLeases, r.restoreSettings, r.restoreGrants, r.seal,
	}
	if !r.scope.whole() {
		steps = []func(context.Context) error{r.loadPermanent, r.loadExpiring, r.seal}
	}
	for _, step := range steps {
		err := step(ctx)
		if err != nil && !errors.Is(err, kv.ErrSuperseded) {
			return err
		}
		// A seal stops only loads, and does not say whose it is.
		if err := cmp.Or(r.checkMark(ctx), err); err != nil {
			return err
		}
	}
	r.Keys = r.tracker.Keys
	r.noteLeasedKeys()
	r.mark.Finished = true
	if r.etcd && r.scope.whole() {
		r.mark.Compacted = int64(r.Sealed)
	}
	return replaceMark(ctx, r.conn.Admin, r.mark)
}

// checkMark fails if the cluster's mark is no longer this run's.
func (r *restore) checkMark(ctx context.Context) error {
	found, err := readMark(ctx, r.conn.Admin)
	if err == nil && found.Run != r.mark.Run {
		return replacedBy(found)
	}
	return err
}
