package backup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// incrementBlockBytes is about the size of an increment's blocks. They are small because a restore holds some blocks of
// every backup in its chain.
const incrementBlockBytes = 64 << 10

// copyIncrement is copySnapshot for only what has changed since a previous backup.
func copyIncrement(ctx context.Context, conn *kv.Conn, w sink, m, previous *Manifest, t *tracker) error {
	switch {
	case previous.Cluster == "":
		return fmt.Errorf("%w: the previous backup is in format 1, which does not name its cluster; take a full backup", kv.ErrInvalid)
	case previous.Cluster != m.Cluster:
		return fmt.Errorf("%w: the previous backup is from another cluster; take a full backup of this one", kv.ErrInvalid)
	}
	m.Previous, m.Since = previous.ID, previous.Revision
	release, err := conn.PinAt(ctx, meta.Range{}, m.Since)
	if err == nil {
		defer release()
		err = copySnapshot(ctx, conn, w, m, t)
	}
	if errors.Is(err, kv.ErrCompacted) {
		return fmt.Errorf("%w; the history since the previous backup, of %s, is gone, so take a full backup. "+
			"The settings history and history-max say how long it is kept, but a restore or a recovery ends it",
			err, previous.Taken.Format(time.RFC3339))
	}
	return err
}

// manifest returns that of the source's last backup, which must have been finished. It reads the rows only if it has to.
func (s Source) manifest(ctx context.Context) (last *Manifest, err error) {
	in, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	defer in.close()
	if m := in.lastManifest(); m != nil {
		return m, nil
	}
	err = in.read(func(block, meta.Rows) error { return nil }, func(m *Manifest) error {
		last = m
		return nil
	})
	return last, err
}

// readChanges passes the changes in one of an increment's parts to take. Take is called for every page, even with no rows.
func readChanges(ctx context.Context, conn *kv.Conn, m *Manifest, part int, take func(meta.Rows) error) error {
	since := &api.Diff{Since: int64(m.Since), Renewals: true}
	return conn.Bulk.Diff(ctx, m.Range(part), m.Revision, since, func(changes []*api.KeyDiff) error {
		var rows meta.Rows
		for _, change := range changes {
			if len(rows) >= incrementBlockBytes {
				if err := take(rows); err != nil {
					return err
				}
				rows = rows[:0]
			}
			rows = rows.Append(rowOf(change))
		}
		return take(rows)
	})
}

func rowOf(change *api.KeyDiff) meta.Row {
	after := change.After
	if after == nil {
		return deletion(change.Key)
	}
	return meta.KeyVersion{
		Key: change.Key, Value: after.Value, Revision: meta.Revision(after.Revision),
		Expires: meta.Time(after.Expires), TTL: time.Duration(after.Ttl) * time.Microsecond,
		EtcdFields: meta.EtcdFields{Created: meta.Revision(after.CreateRevision), Puts: after.Version, Lease: meta.LeaseID(after.Lease)},
	}.Row()
}
