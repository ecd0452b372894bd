package activity

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// maxRows is the most names in a table, and maxNameBytes how much of a name counts.
	maxRows      = meta.MaxTopRows
	maxNameBytes = 96
)

// table counts usage by name, and keeps the heaviest names. It is the Space-Saving algorithm, with evictions in batches:
// a name that has more than 2/maxRows of the weight has a row, whatever the order of the calls. A row never has more
// than its name has cost. What evicted rows had remains in the total. The zero table is empty.
type table struct {
	rows  map[string]*row
	total Usage
	// floor is the highest rank that has been evicted.
	floor int64
}

type row struct {
	Usage
	// floor is the table's when the row was made, and so the most weight that its name can have had before.
	floor int64
}

// rank is an upper bound on the weight of the row's name.
func (r *row) rank() int64 { return r.floor + weight(r.Usage) }

// weight puts calls, bytes and waiting on one scale, so that a name which stands out in any of them keeps its row.
func weight(u Usage) int64 {
	const perCall, waitPerUnit = 1024, 10 * time.Microsecond
	return perCall*u.Calls + u.BytesIn + u.BytesOut + int64(u.Wait/waitPerUnit)
}

func (t *table) add(name string, usage Usage) {
	name = name[:min(len(name), maxNameBytes)]
	usage.Wait = usage.Wait.Round(time.Microsecond) // As it is sent, so that the rows add up to the total.
	r := t.rows[name]
	if r == nil {
		r = t.insert(name)
	}
	r.Add(usage)
	t.total.Add(usage)
}

func (t *table) insert(name string) *row {
	if t.rows == nil {
		t.rows = map[string]*row{}
	}
	if len(t.rows) == maxRows {
		t.evict()
	}
	r := &row{floor: t.floor}
	t.rows[strings.Clone(name)] = r
	return r
}

// evict drops at least the lighter half of the rows.
func (t *table) evict() {
	ranks := make([]int64, 0, maxRows)
	for _, r := range t.rows {
		ranks = append(ranks, r.rank())
	}
	slices.Sort(ranks)
	t.floor = ranks[len(ranks)/2-1]
	maps.DeleteFunc(t.rows, func(_ string, r *row) bool { return r.rank() <= t.floor })
}

// sum adds up the tables of several slots or nodes. It evicts nothing until it is read.
type sum struct {
	byName map[string]Usage
	total  Usage
}

func (s *sum) addRow(name string, usage Usage) {
	if s.byName == nil {
		s.byName = map[string]Usage{}
	}
	usage.Add(s.byName[name])
	s.byName[name] = usage
}

func (s *sum) addTable(t *table) {
	for name, r := range t.rows {
		s.addRow(name, r.Usage)
	}
	s.total.Add(t.total)
}

func (s *sum) addProto(t *api.UsageTable) {
	for _, r := range t.GetRows() {
		s.addRow(string(r.Name), usageFrom(r))
		s.total.Add(usageFrom(r))
	}
	s.total.Add(usageFrom(t.GetOthers()))
}

// proto gives the maxRows heaviest names.
func (s *sum) proto() *api.UsageTable {
	heaviestFirst := func(a, b string) int {
		return cmp.Or(cmp.Compare(weight(s.byName[b]), weight(s.byName[a])), strings.Compare(a, b))
	}
	names := slices.SortedFunc(maps.Keys(s.byName), heaviestFirst)
	t, others := &api.UsageTable{}, s.total
	for _, name := range names[:min(len(names), maxRows)] {
		t.Rows = append(t.Rows, s.byName[name].proto(name))
		others.Add(s.byName[name].Times(-1))
	}
	t.Others = others.proto("")
	return t
}

// Leading gives a table with the first rows of another by some measure, and with the rest among its others.
func Leading(t *api.UsageTable, order api.TopRequest_Order, limit int) *api.UsageTable {
	measure := func(u *api.Usage) int64 {
		switch order {
		case api.TopRequest_BYTES:
			return u.BytesIn + u.BytesOut
		case api.TopRequest_WAIT:
			return u.WaitUs
		}
		return u.Calls
	}
	rows := slices.SortedStableFunc(slices.Values(t.Rows), func(a, b *api.Usage) int { return cmp.Compare(measure(b), measure(a)) })
	kept, others := min(len(rows), limit), usageFrom(t.Others)
	for _, r := range rows[kept:] {
		others.Add(usageFrom(r))
	}
	return &api.UsageTable{Rows: rows[:kept], Others: others.proto("")}
}

func (u Usage) proto(name string) *api.Usage {
	return &api.Usage{Name: []byte(name), Calls: u.Calls, BytesIn: u.BytesIn, BytesOut: u.BytesOut, WaitUs: u.Wait.Microseconds()}
}

func usageFrom(u *api.Usage) Usage {
	return Usage{Calls: u.GetCalls(), BytesIn: u.GetBytesIn(), BytesOut: u.GetBytesOut(), Wait: time.Duration(u.GetWaitUs()) * time.Microsecond}
}
