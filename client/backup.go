package client

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/meta"
)

// backupReaders is how many shards a backup reads at once.
const backupReaders = 8

// Backup describes one.
type Backup struct {
	// ID is random, and Taken is by the clock of the machine that made it.
	ID    string
	Taken time.Time
	// Revision is the snapshot's.
	Revision int64
	// Bytes is the size of its data files.
	Keys, Bytes    int64
	Shards, Grants int
}

func backupOf(m *backup.Manifest) Backup {
	b := Backup{ID: m.ID, Taken: m.Taken, Revision: int64(m.Revision), Shards: len(m.Parts), Grants: len(m.Grants)}
	b.Keys, b.Bytes = m.Totals()
	return b
}

// Backup writes one snapshot of all keys to a directory on this machine, with their expiries and the cluster's
// settings, grants, bars and boundaries. It holds every write acknowledged before the call, and is synced on return.
// It may take any time, while the cluster serves as usual. If it fails it removes what it wrote.
//
// It is [ErrInvalid] if the directory holds a backup, whole or not, or cannot be written to; or if a restore into the
// cluster has not finished.
func (a *Admin) Backup(ctx context.Context, dir string, report func(Progress)) (Backup, error) {
	w, err := backup.Create(dir)
	if err != nil {
		return Backup{}, fmt.Errorf("backup: %w: %w", ErrInvalid, err)
	}
	m, err := a.backUp(ctx, w, &tracker{report: report})
	if err != nil {
		w.Abandon()
		return Backup{}, fmt.Errorf("backup: %w", err)
	}
	return backupOf(m), nil
}

func (a *Admin) backUp(ctx context.Context, w *backup.Writer, t *tracker) (*backup.Manifest, error) {
	t.enter(StagePreparing)
	m := &backup.Manifest{ID: rand.Text(), Taken: time.Now().UTC().Truncate(time.Second)}
	if err := a.describeCluster(ctx, m); err != nil {
		return nil, err
	}
	t.step()
	at, release, err := a.conn.Hold(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	// Asked after the snapshot is taken: a restore that begins or ends later ends the history, and so this backup.
	if err := a.checkNotRestoring(ctx); err != nil {
		return nil, err
	}
	m.Revision = at
	t.enter(StageCopying)
	if err := a.copyParts(ctx, w, m, t); err != nil {
		return nil, err
	}
	t.enter(StageSyncing)
	return m, diskError(w.Commit(m))
}

// checkNotRestoring does not need the system shard, since a backup is needed most when that is down.
func (a *Admin) checkNotRestoring(ctx context.Context) error {
	last, err := a.conn.UnfinishedRestore(ctx)
	if err == nil && backup.Unfinished(last) {
		return fmt.Errorf("%w: %s", ErrInvalid, backup.Warning(last))
	}
	return err
}

func diskError(err error) error {
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return nil
}

// describeCluster fills in all that is not keys.
func (a *Admin) describeCluster(ctx context.Context, m *backup.Manifest) error {
	grants, err := a.Grants(ctx)
	if err != nil {
		return err
	}
	for _, g := range grants {
		m.Grants = append(m.Grants, backup.Grant{User: g.User, Right: g.Right.String(), Prefix: []byte(g.Prefix)})
	}
	barred, err := a.Bars(ctx)
	if err != nil {
		return err
	}
	for _, certificate := range barred {
		m.Barred = append(m.Barred, backup.Certificate(certificate))
	}
	m.Cluster = a.conn.ClusterID()
	settings, err := a.Settings(ctx)
	if err != nil {
		return err
	}
	for _, s := range settings {
		m.Settings = append(m.Settings, backup.Setting{Name: s.Name, Value: s.Value})
	}
	survey, err := a.conn.Survey(ctx, &api.SurveyRequest{})
	m.Time = clusterTime(survey.GetNodes())
	pinned := boundaries(survey.GetShards())
	for _, start := range slices.Sorted(maps.Keys(pinned)) {
		m.Parts = append(m.Parts, backup.Part{Start: []byte(start), Pinned: pinned[start]})
	}
	return err
}

// boundaries says of each shard's start whether an operator made it. Going by starts alone, the ranges between them
// cover every key once, even if shards changed while they were listed.
func boundaries(shards []*api.ShardStatus) (pinned map[string]bool) {
	pinned = map[string]bool{}
	for _, status := range shards {
		shard := meta.DescriptorFrom(status.Route.GetShard())
		pinned[shard.Range.Start] = shard.Pinned
	}
	pinned[""] = false
	return pinned
}

// copyParts gives each reader a file of its own.
func (a *Admin) copyParts(ctx context.Context, w *backup.Writer, m *backup.Manifest, t *tracker) error {
	files := min(backupReaders, len(m.Parts))
	for range files - 1 {
		if err := w.AddFile(); err != nil {
			return diskError(err)
		}
	}
	var taken atomic.Int64
	next := func() int { return int(taken.Add(1)) - 1 }
	readers, ctx := errgroup.WithContext(ctx)
	for file := range files {
		readers.Go(func() (err error) {
			for part := next(); part < len(m.Parts) && err == nil; part = next() {
				add := w.Part(m, part, file)
				err = a.conn.Dump(ctx, m.Range(part), m.Revision, func(rows meta.Rows) error {
					t.count(rows)
					return diskError(add(rows))
				})
			}
			return err
		})
	}
	return readers.Wait()
}

// VerifyBackup reads a whole backup and checks it, with no cluster. One that is damaged, partial or in a newer format
// is [ErrInvalid].
func VerifyBackup(ctx context.Context, dir string, report func(Progress)) (Backup, error) {
	r, err := openVerified(ctx, dir, &tracker{report: report})
	if err != nil {
		return Backup{}, fmt.Errorf("verify: %w", err)
	}
	defer r.Close()
	return backupOf(r.Manifest), nil
}

func openVerified(ctx context.Context, dir string, t *tracker) (*backup.Reader, error) {
	t.enter(StageVerifying)
	r, err := backup.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	t.Total, _ = r.Totals()
	if err := verify(ctx, r, t); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func verify(ctx context.Context, r *backup.Reader, t *tracker) error {
	for part := range r.Parts {
		for rows, err := range r.Blocks(part) {
			if err != nil {
				return fmt.Errorf("%w: %w", ErrInvalid, err)
			}
			if err := ctx.Err(); err != nil {
				return fmt.Errorf("%w: stopped before the end of the backup (%w)", ErrUnavailable, err)
			}
			t.count(rows)
		}
	}
	return nil
}
