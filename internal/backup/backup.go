package backup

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
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// backupReaders is how many shards a backup reads at once.
const backupReaders = 8

// Take writes a backup of a cluster to a directory. If it fails, it removes what it wrote.
func Take(ctx context.Context, conn *kv.Conn, dir string, report func(Progress)) (*Manifest, error) {
	w, err := Create(dir)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", kv.ErrInvalid, err)
	}
	m := &Manifest{ID: rand.Text(), Taken: time.Now().UTC().Truncate(time.Second)}
	if err := take(ctx, conn, w, m, &tracker{report: report}); err != nil {
		w.Abandon()
		return nil, err
	}
	return m, nil
}

// take fills in the manifest, copies the keys of one snapshot, and commits the backup.
func take(ctx context.Context, conn *kv.Conn, w *Writer, m *Manifest, t *tracker) error {
	t.enter(stagePreparing)
	if err := describeCluster(ctx, conn.Admin, m); err != nil {
		return err
	}
	t.step()
	at, release, err := conn.Pin(ctx, meta.Range{})
	if err != nil {
		return err
	}
	defer release()
	// A cluster that is restored in part must not be backed up. This is asked after the snapshot is taken, because a
	// restore that begins or ends later ends the history, and this backup with it. OnlyUnfinished can be answered without
	// the system shard, and a backup is needed most when that is down.
	last, err := kv.Ask(ctx, conn.Admin, api.AdminClient.LastRestore, &api.LastRestoreRequest{OnlyUnfinished: true})
	if err != nil {
		return err
	}
	if Unfinished(last) {
		return fmt.Errorf("%w: %s", kv.ErrInvalid, Warning(last))
	}
	m.Revision = at
	t.enter(stageCopying)
	if err := copyParts(ctx, conn, w, m, t); err != nil {
		return err
	}
	t.enter(stageSyncing)
	return diskError(w.Commit(m))
}

// diskError marks a failure to write the backup's files, unless err is nil.
func diskError(err error) error {
	if err != nil {
		return fmt.Errorf("%w: %w", kv.ErrUnavailable, err)
	}
	return nil
}

// describeCluster fills in the manifest's grants, bars, settings and shard boundaries, and the cluster's id and time.
func describeCluster(ctx context.Context, admin *kv.Admin, m *Manifest) error {
	grants, err := admin.Grants(ctx)
	if err != nil {
		return err
	}
	for _, g := range grants {
		m.Grants = append(m.Grants, Grant{User: g.User, Right: meta.RightName(g.Right), Prefix: append([]byte{}, g.Prefix...)})
	}
	m.Barred, err = readBars(ctx, admin)
	if err != nil {
		return err
	}
	m.Cluster = admin.ClusterID()
	settings, err := admin.Settings(ctx)
	if err != nil {
		return err
	}
	for _, s := range settings {
		m.Settings = append(m.Settings, Setting{Name: s.Name, Value: s.Value})
	}
	survey, err := admin.Survey(ctx, &api.SurveyRequest{})
	m.Time = clusterTime(survey.GetNodes())
	pinned := boundaries(survey.GetShards())
	for _, start := range slices.Sorted(maps.Keys(pinned)) {
		m.Parts = append(m.Parts, Part{Start: []byte(start), Pinned: pinned[start]})
	}
	return err
}

func readBars(ctx context.Context, admin *kv.Admin) (barred []Certificate, err error) {
	response, err := kv.Ask(ctx, admin, api.AdminClient.Bars, &api.BarsRequest{})
	for _, c := range response.GetBarred() {
		barred = append(barred, Certificate{Fingerprint: c.Fingerprint, User: c.User})
	}
	return barred, kv.Prefixed("list the bars", err)
}

// boundaries maps the start of each shard to whether an operator made that boundary. Only the starts are used, so the
// ranges between them cover every key once, even if shards changed while they were listed.
func boundaries(shards []*api.ShardStatus) (pinned map[string]bool) {
	pinned = map[string]bool{}
	for _, status := range shards {
		shard := meta.DescriptorFrom(status.Route.GetShard())
		pinned[shard.Range.Start] = shard.Pinned
	}
	pinned[""] = false
	return pinned
}

// copyParts copies the rows of all the manifest's parts. Each reader takes the next part in turn, and has a file of its own.
func copyParts(ctx context.Context, conn *kv.Conn, w *Writer, m *Manifest, t *tracker) error {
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
				err = conn.Bulk.Dump(ctx, m.Range(part), m.Revision, func(rows meta.Rows) error {
					t.count(rows)
					return diskError(add(rows))
				})
			}
			return err
		})
	}
	return readers.Wait()
}

// OpenVerified opens a backup, and reads it whole to check it. One that is damaged, partial or too new is ErrInvalid.
func OpenVerified(ctx context.Context, dir string, report func(Progress)) (*Reader, error) {
	t := &tracker{report: report}
	t.enter(stageVerifying)
	r, err := Open(dir)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", kv.ErrInvalid, err)
	}
	t.Total, _ = r.Totals()
	for part := range r.Parts {
		for rows, err := range r.Blocks(part) {
			if err != nil {
				r.Close()
				return nil, fmt.Errorf("%w: %w", kv.ErrInvalid, err)
			}
			if err := ctx.Err(); err != nil {
				r.Close()
				return nil, fmt.Errorf("%w: stopped before the end of the backup (%w)", kv.ErrUnavailable, err)
			}
			t.count(rows)
		}
	}
	return r, nil
}
