package kv

import (
	"context"
	"errors"
	"iter"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// View is the keys of an etcd cluster at one revision, with the changes of a branch laid over them. The results of a
// transaction's operations come from replaying them on the View of its Commit, so no shard has to lock or keep what they read.
// A View is for one goroutine.
type View struct {
	// Branch is the operations that have been replayed so far.
	Branch Branch
	// Step, unless nil, is called at each answer from a shard during a scan or a count.
	Step func()

	conn *Conn
	// stored is the revision that is read. If it is 0, the first read sets it to the present. changed is that of the Branch.
	stored, changed meta.Revision
	fetched         map[string]*api.KeyValue
}

// ViewAt gives the keys at a revision, or with 0 at the present.
func (c *Conn) ViewAt(at meta.Revision) *View { return &View{conn: c, stored: at} }

// Replay gives the keys as a transaction found them.
func (c *Conn) Replay(commit Commit) *View {
	return &View{conn: c, stored: commit.Before, changed: commit.Revision}
}

// Revision is the one that the View reads, beneath its Branch.
func (v *View) Revision(ctx context.Context) (meta.Revision, error) {
	if v.stored != 0 {
		return v.stored, nil
	}
	history, err := v.conn.EtcdHistory(ctx)
	v.stored = history.Current
	return v.stored, err
}

// Prefetch reads some keys together, so that each need not be read on its own. It leaves it at that if they are too large.
func (v *View) Prefetch(ctx context.Context, keys []string) error {
	if len(keys) < 2 {
		return nil
	}
	rows, at, err := v.conn.GetMany(ctx, keys, v.stored)
	if errors.Is(err, ErrTooLarge) {
		return nil
	}
	if err != nil {
		return err
	}
	v.stored, v.fetched = at, make(map[string]*api.KeyValue, len(keys))
	for i, key := range keys {
		v.fetched[key] = rows[i]
	}
	return nil
}

// Get returns a key's row, which the caller must not change, or nil if the key is absent.
func (v *View) Get(ctx context.Context, key string) (*api.KeyValue, error) {
	row, err := v.storedRow(ctx, key)
	if err != nil {
		return nil, err
	}
	return v.overlay(row), nil
}

func (v *View) storedRow(ctx context.Context, key string) (*api.KeyValue, error) {
	if row := v.fetched[key]; row != nil {
		return row, nil
	}
	if v.stored != 0 {
		rows, _, err := v.conn.GetMany(ctx, []string{key}, v.stored)
		if err != nil {
			return nil, err
		}
		return rows[0], nil
	}
	result, err := v.conn.Get(ctx, key)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	v.stored = meta.Revision(result.AsOf)
	return rowOf(key, result), nil
}

// overlay gives a stored row as the Branch has left it, or nil if the key is then absent.
func (v *View) overlay(row *api.KeyValue) *api.KeyValue {
	change := v.Branch.changeOf(string(row.Key))
	var before meta.EtcdFields
	switch {
	case !change.put && (change.deleted || row.Revision == 0):
		return nil
	case !change.put:
		return row
	case !change.deleted:
		before = meta.EtcdFields{Created: meta.Revision(row.CreateRevision), Puts: row.Version}
	}
	after := before.After(v.changed, change.lease)
	return &api.KeyValue{
		Key: row.Key, Value: change.value, Revision: int64(v.changed),
		CreateRevision: int64(after.Created), Version: after.Puts, Lease: int64(after.Lease),
	}
}

// Rows yields the rows of a query that has no revision and no delimiter. The caller must not change them. It may get more
// rows than the limit, and values that it has not asked for. An error comes last.
func (v *View) Rows(ctx context.Context, query Query) iter.Seq2[*api.KeyValue, error] {
	return func(yield func(*api.KeyValue, error) bool) {
		query.Range = Clip(query.Range)
		if key, only := OnlyKey(query.Range); only {
			if row, err := v.Get(ctx, key); row != nil || err != nil {
				yield(row, err)
			}
			return
		}
		if query.Range.Empty() {
			return
		}
		if v.Branch.touches(query.Range) {
			query.Limit = 0 // A deletion may hide any number of rows.
		}
		for row, err := range withKeys(v.storedRows(ctx, query), v.Branch.putsIn(query.Range), query.Reverse) {
			if err == nil {
				row = v.overlay(row)
			}
			if (row != nil || err != nil) && !yield(row, err) {
				return
			}
		}
	}
}

func (v *View) storedRows(ctx context.Context, query Query) iter.Seq2[*api.KeyValue, error] {
	return func(yield func(*api.KeyValue, error) bool) {
		query.Revision = v.stored
		for page, err := range v.conn.ScanSteps(ctx, query, v.step) {
			if err != nil {
				yield(nil, err)
				return
			}
			v.stored = page.Revision
			for _, row := range page.Rows {
				if !yield(row, nil) {
					return
				}
			}
		}
	}
}

func (v *View) step() {
	if v.Step != nil {
		v.Step()
	}
}

// Count returns the number of keys in a range.
func (v *View) Count(ctx context.Context, keys meta.Range) (count int64, err error) {
	keys = Clip(keys)
	if _, only := OnlyKey(keys); only || keys.Empty() || v.Branch.touches(keys) {
		for _, err := range v.Rows(ctx, Query{Range: keys, KeysOnly: true}) {
			if err != nil {
				return 0, err
			}
			count++
		}
		return count, nil
	}
	at, err := v.Revision(ctx)
	if err != nil {
		return 0, err
	}
	return v.conn.count(ctx, keys, at, v.step)
}

// NoteRest tells the View how many keys a list has left in a range, so that its next page need not count them again.
func (v *View) NoteRest(keys meta.Range, count int64) {
	if keys = Clip(keys); !keys.Empty() && !v.Branch.touches(keys) {
		v.conn.counts.note(counted{keys: keys, at: v.stored, count: count})
	}
}
