package client_test

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
)

// model is a store as a map, and the source of random calls on it. Its values are all numbers.
type model struct {
	*testing.T
	random *rand.Rand
	rows   map[string]client.KV
}

// key draws from few letters, so that keys meet, nest, and end in the delimiter or the last byte.
func (m model) key() string {
	const letters = "ab/\xff"
	key := make([]byte, 1+m.random.IntN(4))
	for i := range key {
		key[i] = letters[m.random.IntN(len(letters))]
	}
	return string(key)
}

func (m model) sometimes() bool { return m.random.IntN(3) == 0 }

func inside(r client.Range, key string) bool { return key >= r.Start && (r.End == "" || key < r.End) }

func (m model) wantRows(what string, got, want []client.KV) {
	m.Helper()
	if !slices.EqualFunc(got, want, func(a, b client.KV) bool {
		return a.Key == b.Key && string(a.Value) == string(b.Value) && a.Revision == b.Revision && a.IsPrefix == b.IsPrefix
	}) {
		m.Fatalf("%s:\n got %#v\nwant %#v", what, got, want)
	}
	for _, row := range got {
		clear(row.Value) // It is the caller's to change.
	}
}

type listing struct {
	keys              client.Range
	limit             int
	reverse, keysOnly bool
	delimiter, after  string
}

func (m model) listing() listing {
	l := listing{reverse: m.sometimes(), keysOnly: m.sometimes(), limit: []int{0, 0, 1, 2, 5, math.MaxInt}[m.random.IntN(6)]}
	if m.sometimes() {
		l.keys = client.Range{Start: m.key(), End: m.key()}
	} else {
		prefix := m.key()
		l.keys = client.Prefix(prefix[:min(len(prefix), m.random.IntN(3))])
		l.delimiter = []string{"", "/", "/", "b/", "\xff"}[m.random.IntN(5)]
	}
	if m.sometimes() {
		l.after = m.key()
	}
	return l
}

func (l listing) options() []client.ReadOption {
	opts := []client.ReadOption{client.Limit(l.limit), client.Delimiter(l.delimiter), client.After(l.after)}
	if l.reverse {
		opts = append(opts, client.Reverse())
	}
	if l.keysOnly {
		opts = append(opts, client.KeysOnly())
	}
	return opts
}

func (l listing) rowOf(kv client.KV) client.KV {
	if rest, under := strings.CutPrefix(kv.Key, l.keys.Start); under && l.delimiter != "" {
		if name, _, grouped := strings.Cut(rest, l.delimiter); grouped {
			return client.KV{Key: l.keys.Start + name + l.delimiter, IsPrefix: true}
		}
	}
	if l.keysOnly {
		kv.Value = nil
	}
	return kv
}

func (m model) list(l listing) (rows []client.KV) {
	after := l.rowOf(client.KV{Key: l.after}).Key
	for _, key := range slices.Sorted(maps.Keys(m.rows)) {
		row := l.rowOf(m.rows[key])
		if inside(l.keys, key) && (after == "" || row.Key != after && row.Key < after == l.reverse) {
			rows = append(rows, row)
		}
	}
	if rows = slices.CompactFunc(rows, func(a, b client.KV) bool { return a.Key == b.Key }); l.reverse {
		slices.Reverse(rows)
	}
	if l.limit > 0 {
		rows = rows[:min(len(rows), l.limit)]
	}
	return rows
}

// checkScan calls during at each row, which must make no difference to the rows.
func (m model) checkScan(scan func(client.Range, ...client.ReadOption) iter.Seq2[client.KV, error], during func()) error {
	l := m.listing()
	var got []client.KV
	want := m.list(l)
	for kv, err := range scan(l.keys, l.options()...) {
		if err != nil {
			return err
		}
		got = append(got, kv)
		during()
	}
	m.wantRows(fmt.Sprintf("scan %#v", l), got, want)
	return nil
}

func (m model) checkGets(tx *client.Tx) error {
	keys, want := make([]string, m.random.IntN(6)), []client.KV{}
	for i := range keys {
		keys[i] = m.key()
		want = append(want, client.KV{Key: keys[i], Value: m.rows[keys[i]].Value, Revision: m.rows[keys[i]].Revision})
	}
	got, err := tx.GetMany(m.Context(), keys)
	if err != nil {
		return err
	}
	m.wantRows("gets", got, want)
	for _, row := range want {
		if kv, err := tx.Get(m.Context(), row.Key); row.Revision == 0 {
			wantError(m.T, err, client.ErrNotFound)
		} else {
			expect.NoError(m.T, err)
			m.wantRows("get", []client.KV{kv}, []client.KV{row})
		}
	}
	return nil
}

// write reports whether its condition, if it has one, holds.
func (m model) write(tx *client.Tx) (holds bool) {
	key, n := m.key(), m.random.IntN(100)
	var opts []client.WriteOption
	condition := func() {
		if revision := m.rows[key].Revision; m.sometimes() {
			if holds = m.random.IntN(10) > 0; !holds {
				revision ^= 1
			}
			opts = append(opts, client.IfRevision(revision))
		}
	}
	switch holds = true; m.random.IntN(12) {
	case 0:
		keys := client.Range{Start: key, End: key[:m.random.IntN(len(key))] + m.key()}
		if m.sometimes() {
			keys = client.Prefix(key)
		}
		tx.DeleteRange(keys)
		maps.DeleteFunc(m.rows, func(key string, _ client.KV) bool { return inside(keys, key) })
	case 1, 2, 3:
		condition()
		tx.Delete(key, opts...)
		delete(m.rows, key)
	case 4, 5, 6:
		tx.Add(key, int64(n))
		m.rows[key] = client.KV{Key: key, Value: []byte(strconv.Itoa(number(m.rows[key]) + n)), Revision: client.Uncommitted}
	default:
		condition()
		value := []byte(strconv.Itoa(n))
		tx.Put(key, value, opts...)
		m.rows[key] = client.KV{Key: key, Value: slices.Clone(value), Revision: client.Uncommitted}
		clear(value)
	}
	return holds
}

// transact makes random calls, and stops at a false condition.
func (m model) transact(tx *client.Tx) (holds bool, err error) {
	scan := func(r client.Range, opts ...client.ReadOption) iter.Seq2[client.KV, error] {
		return tx.Scan(m.Context(), r, opts...)
	}
	holds = true
	write := func() { holds = holds && m.write(tx) }
	for steps := m.random.IntN(16); steps > 0 && holds && err == nil; steps-- {
		switch m.random.IntN(8) {
		case 0:
			err = m.checkGets(tx)
		case 1, 2:
			err = m.checkScan(scan, func() {})
		case 3:
			err = m.checkScan(scan, sync.OnceFunc(write))
		default:
			write()
		}
	}
	return holds, err
}

func TestTransactionsAndListingsMatchAMap(t *testing.T) {
	ctx, c := start(t)
	expect.NoError(t, c.Admin().Split(ctx, "/b", "a", "a/", "a/b", "ab/a", "b/\xff", "\xff", "\xff\xff/"))
	stored := model{T: t, random: rand.New(rand.NewPCG(0, 0)), rows: map[string]client.KV{}}
	for seed := range uint64(80) {
		var next model
		var holds bool
		revision, err := c.Update(ctx, func(tx *client.Tx) (err error) {
			next = model{T: t, random: rand.New(rand.NewPCG(seed, 1)), rows: maps.Clone(stored.rows)}
			holds, err = next.transact(tx)
			return err
		})
		if holds {
			expect.NoError(t, err)
			stored.rows = next.rows
		} else {
			wantError(t, err, client.ErrConditionFailed)
		}
		for key, row := range stored.rows {
			if row.Revision == client.Uncommitted {
				row.Revision = revision
				stored.rows[key] = row
			}
		}
		all, err := collect(ctx, c, client.Range{})
		expect.NoError(t, err)
		stored.wantRows(fmt.Sprint("all keys after seed ", seed), all, stored.list(listing{}))
		for range 3 {
			expect.NoError(t, stored.checkScan(func(r client.Range, opts ...client.ReadOption) iter.Seq2[client.KV, error] {
				return c.Scan(ctx, r, opts...)
			}, func() {}))
		}
	}
	if len(stored.rows) < 20 {
		t.Errorf("only %d keys are left, which tests little", len(stored.rows))
	}
}
