package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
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

// sink is where a backup goes: a Writer or a streamWriter, whose methods these are.
type sink interface {
	AddFile() error
	Part(m *Manifest, index, file int) (add func(meta.Rows) error)
	Commit(m *Manifest) error
}

// Take writes a backup of a cluster to a directory. Given a previous backup, it writes an increment. If it fails, it removes
// what it wrote.
func Take(ctx context.Context, conn *kv.Conn, dir string, previous *Source, report func(Progress)) (*Manifest, error) {
	w, err := Create(dir)
	if err != nil {
		return nil, invalid(err)
	}
	m, err := take(ctx, conn, w, previous, &tracker{report: report})
	if err != nil {
		w.Abandon()
	}
	return m, err
}

// Stream is Take that writes one compressed stream. If it fails, what it wrote lacks the manifest.
func Stream(ctx context.Context, conn *kv.Conn, out io.Writer, previous *Source, report func(Progress)) (*Manifest, error) {
	t := &tracker{report: report}
	return take(ctx, conn, &streamWriter{out: &pipe{ctx: ctx, out: out, tracker: t}}, previous, t)
}

func take(ctx context.Context, conn *kv.Conn, w sink, since *Source, t *tracker) (m *Manifest, err error) {
	var previous *Manifest
	if since != nil {
		t.enter(stageReading)
		previous, err = since.manifest(ctx)
		if err != nil {
			return nil, invalid(err)
		}
	}
	t.enter(stagePreparing)
	m = &Manifest{ID: rand.Text(), Taken: time.Now().UTC().Truncate(time.Second)}
	if err := describeCluster(ctx, conn.Admin, m); err != nil {
		return nil, err
	}
	t.step()
	if previous != nil {
		return m, copyIncrement(ctx, conn, w, m, previous, t)
	}
	return m, copySnapshot(ctx, conn, w, m, t)
}

// copySnapshot copies what the manifest calls for from one snapshot, and commits the backup.
func copySnapshot(ctx context.Context, conn *kv.Conn, w sink, m *Manifest, t *tracker) error {
	at, release, err := pinBetweenRestores(
		func() (meta.Revision, func(), error) { return conn.Pin(ctx, meta.Range{}) },
		// OnlyUnfinished can be answered without the system shard, and a backup is needed most when that is down.
		func() (*api.RestoreMark, error) {
			return kv.Ask(ctx, conn.Admin, api.AdminClient.LastRestore, &api.LastRestoreRequest{OnlyUnfinished: true})
		},
	)
	if err != nil {
		return err
	}
	defer release()
	m.Revision = max(at, m.Since) // An idle cluster may name a lower revision than it did before.
	if m.Etcd {
		if m.Leases, err = listLeases(ctx, conn.Admin, t); err != nil {
			return err
		}
	}
	t.enter(stageCopying)
	if err := copyParts(ctx, conn, w, m, t); err != nil {
		return err
	}
	t.enter(stageSyncing)
	return diskError(w.Commit(m))
}

// pinBetweenRestores pins a snapshot in which no restore is half done, and refuses if one is unfinished. It reads the restore
// mark before and after it pins, since a restore of a range may end, or even begin and end, in between.
func pinBetweenRestores(pin func() (meta.Revision, func(), error), lastRestore func() (*api.RestoreMark, error)) (meta.Revision, func(), error) {
	before, err := lastRestore()
	for err == nil && !Unfinished(before) {
		at, release, pinErr := pin()
		if pinErr != nil {
			return 0, nil, pinErr
		}
		var after *api.RestoreMark
		after, err = lastRestore()
		// While the system shard is down both marks lack a revision, and no restore can end.
		if err == nil && !Unfinished(after) && after.Revision == before.Revision {
			return at, release, nil
		}
		release()
		before = after
	}
	if err != nil {
		return 0, nil, err
	}
	return 0, nil, fmt.Errorf("%w: %s", kv.ErrInvalid, Warning(before))
}

// diskError marks a failure to write the backup's files, unless err is nil.
func diskError(err error) error {
	if err == nil || errors.Is(err, kv.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", kv.ErrUnavailable, err)
}

// describeCluster fills in the manifest's grants, bars, settings and shard boundaries, and the cluster's id, kind and time.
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
	m.Etcd, err = admin.Etcd(ctx)
	if err != nil {
		return err
	}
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
func copyParts(ctx context.Context, conn *kv.Conn, w sink, m *Manifest, t *tracker) error {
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
				err = readPart(ctx, conn, m, part, func(rows meta.Rows) error {
					t.count(rows)
					return diskError(add(rows))
				})
			}
			return err
		})
	}
	return readers.Wait()
}

// readPart passes a part's rows to take, a block at a time.
func readPart(ctx context.Context, conn *kv.Conn, m *Manifest, part int, take func(meta.Rows) error) error {
	if m.Previous != "" {
		return readChanges(ctx, conn, m, part, take)
	}
	return conn.Bulk.Dump(ctx, m.Range(part), m.Revision, take)
}
