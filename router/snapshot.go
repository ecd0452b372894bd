package router

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// recentEnough is how old the last revision seen may be to serve as a snapshot's first guess.
const recentEnough = 100 * time.Millisecond

// Snapshot is the revision that a transaction reads at, and what it has read.
//
// It must hold every write acknowledged before it began, and there is no central clock to ask for such a revision.
// So it starts with a guess, and a shard that has a later write to the keys raises it. What was read earlier is then
// read again. If that has changed, the call fails with ErrStale and the transaction must start over, at the new revision.
//
// Whatever guards the dispatcher must guard a snapshot too, once it has been in a call.
type Snapshot struct {
	revision meta.Revision
	// fixed is for a revision that the user has named.
	fixed bool
	// covered is the keys that can raise the revision no more, in order. It outlasts a rerun, so those come to an end.
	covered []meta.Range
	reruns  int

	// seen has the revision of each key read, 0 if it was absent.
	seen    map[string]int64
	scanned []meta.Range
	// stale says that those may not hold at the revision.
	stale bool
	hold  hold
	// outlived says that the history has passed the snapshot in a shard that it came to late.
	outlived bool
}

// NewSnapshot starts one at a revision, or with 0 at the present. What it has read is kept readable until Close.
func NewSnapshot(at meta.Revision) *Snapshot {
	s := &Snapshot{revision: at, fixed: at != 0, seen: map[string]int64{}}
	s.hold.snapshot = s
	return s
}

// Revision is 0 until the first call has finished, and may rise with each.
func (s *Snapshot) Revision() meta.Revision { return s.revision }

// Close lets the history move on.
func (s *Snapshot) Close() { s.hold.released = true }

// Scanned notes that the transaction depends on a range, which it has scanned at Revision after a Cover.
func (s *Snapshot) Scanned(keys meta.Range) {
	if last := len(s.scanned) - 1; last >= 0 && keys.Covers(s.scanned[last]) {
		s.scanned[last] = keys
	} else {
		s.scanned = append(s.scanned, keys)
	}
}

// Stale reports whether the transaction must start over. Until Rerun every call fails with ErrStale.
func (s *Snapshot) Stale() bool { return s.stale }

// Rerun forgets what was read.
func (s *Snapshot) Rerun() {
	clear(s.seen)
	s.scanned, s.stale = nil, false
	s.reruns++
}

// Transaction has operations, in any order, commit only if nothing that was read has changed.
func (s *Snapshot) Transaction(ops []*api.Write) *api.Transaction {
	t := &api.Transaction{Then: ops, Optimistic: true}
	for _, key := range slices.Sorted(maps.Keys(s.seen)) {
		t.Conditions = append(t.Conditions, &api.Condition{Key: []byte(key), Revision: new(s.seen[key])})
	}
	if t.Scanned = meta.Spans(meta.Union(s.scanned)); len(t.Scanned) > 0 {
		t.ReadRevision = int64(s.revision)
	}
	meta.SortTransaction(t)
	return t
}

func (s *Snapshot) covers(keys meta.Range) bool {
	above := sort.Search(len(s.covered), func(i int) bool { return s.covered[i].Start > keys.Start })
	return s.fixed || above > 0 && s.covered[above-1].Covers(keys)
}

// needs is the ranges to keep readable: the shards that the snapshot has read from. Any other shard raises the revision
// if its history has passed that. This can cost a rerun for each shard, so from the first time on it needs them all.
func (s *Snapshot) needs(routes *routeMap) []meta.Range {
	if s.outlived {
		return []meta.Range{{}}
	}
	var shards []meta.Range
	for _, key := range slices.Sorted(maps.Keys(s.seen)) {
		if last := len(shards) - 1; last >= 0 && shards[last].Contains(key) {
			continue
		}
		if r := routes.find(position{key: key}); r != nil {
			shards = append(shards, r.shard.Range)
		} else {
			shards = append(shards, meta.Only(key))
		}
	}
	return meta.Union(append(shards, s.covered...))
}

// reading is the progress of a Read or a Cover.
type reading struct {
	d    *Dispatcher
	call *Call
	// before is the snapshot's revision at the start, and at the one at which each result was read.
	before  meta.Revision
	at      []meta.Revision
	covered []meta.Range
	// again says that all shards have had their say, and what is left is to read at the highest revision.
	again   bool
	running int
	bytes   int
	err     error
}

func (d *Dispatcher) beginRead(call *Call) {
	s := call.Snapshot
	r := &reading{d: d, call: call, before: s.revision, at: make([]meta.Revision, len(call.Keys))}
	if s.revision == 0 && d.observed.Add(recentEnough) > d.clock.Add(d.now-d.clockAt) {
		s.revision = d.observed
	}
	call.Results = make([]*api.Result, len(call.Keys))
	switch {
	case s.stale:
		r.err = ErrStale
	case call.Kind == Cover:
		r.cover(call.Range)
	default:
		r.read(call.Keys, r.keep)
	}
	r.proceed()
}

func (r *reading) ask(key string, read *api.Read, then func(*api.Reply)) {
	s := r.call.Snapshot
	read.Revision, read.Insist = int64(s.revision), read.Fresh && s.reruns > 0
	r.running++
	part := &Call{Kind: readPart, Key: key, request: &api.Request{Op: &api.Request_Read{Read: read}}}
	r.call.parts = append(r.call.parts, r.d.spawn(part, func(part *Call) {
		r.running--
		switch {
		case r.err != nil:
		case part.Err != nil:
			r.err = part.Err
			r.d.cancel(r.call, part.Err)
		default:
			s.revision = max(s.revision, meta.Revision(part.Page.Revision))
			s.outlived = s.outlived || part.Page.Outlived && r.before != 0
			if covered := part.Page.Covered; covered != nil {
				r.covered = append(r.covered, meta.RangeFrom(covered))
			}
			then(part.reply)
			if r.err = cmp.Or(r.err, meta.CheckAnswer(r.bytes, r.call.MaxBytes)); r.err != nil {
				r.d.cancel(r.call, r.err)
			}
		}
		r.proceed()
	}))
}

// read asks for keys, which ascend, in as many parts as the map and their size call for.
func (r *reading) read(keys []string, take func(key string, result *api.Result, at meta.Revision)) {
	for len(keys) > 0 {
		var size batch
		var read api.Read
		boundary := r.d.routes.boundaryAfter(keys[0])
		for _, key := range keys {
			if size.full() || boundary != "" && key >= boundary {
				break
			}
			size.add(key, nil)
			read.Keys = append(read.Keys, []byte(key))
		}
		asked := keys[:size.items]
		keys = keys[size.items:]
		read.Fresh = !r.again && !r.call.Snapshot.covers(meta.Range{Start: asked[0], End: asked[len(asked)-1] + "\x00"})
		r.ask(asked[0], &read, func(reply *api.Reply) {
			results := reply.Results[:min(len(reply.Results), len(asked))]
			for i, result := range results {
				take(asked[i], result, meta.Revision(reply.Page.Revision))
			}
			r.read(asked[len(results):], take)
		})
	}
}

func (r *reading) keep(key string, result *api.Result, at meta.Revision) {
	i, _ := slices.BinarySearch(r.call.Keys, key)
	r.bytes += len(result.Value) - len(r.call.Results[i].GetValue())
	r.call.Results[i], r.at[i] = result, at
}

func (r *reading) cover(keys meta.Range) {
	if keys.Empty() {
		return
	}
	for piece := range r.d.routes.pieces(keys) {
		if !r.call.Snapshot.covers(piece) {
			r.ask(piece.Start, &api.Read{Span: piece.Proto(), Fresh: true}, func(reply *api.Reply) {
				if reply.Page.More {
					r.cover(meta.Range{Start: string(reply.Page.Resume), End: piece.End})
				}
			})
		}
	}
}

func (r *reading) proceed() {
	if r.running == 0 && r.err == nil && !r.again {
		r.again = true
		r.catchUp()
	}
	if r.running > 0 {
		return
	}
	call, s := r.call, r.call.Snapshot
	if call.Err = r.err; r.err == nil {
		for i, key := range call.Keys {
			s.seen[key] = call.Results[i].Revision
		}
	} else if s.revision > r.before && len(s.seen)+len(s.scanned) > 0 {
		s.stale = true
	}
	r.d.pins.keep(&s.hold, s.revision, r.d.now)
	call.parts = nil
	r.d.finish(call)
}

// catchUp reads again what was read below the snapshot's revision.
func (r *reading) catchUp() {
	s := r.call.Snapshot
	if r.call.Kind == Cover {
		r.covered = append(r.covered, r.call.Range)
	}
	if len(r.covered) > 0 {
		s.covered = meta.Union(append(r.covered, s.covered...))
	}
	if s.revision > r.before && len(s.scanned) > 0 {
		r.err = ErrStale
		return
	}
	var behind []string
	for i, key := range r.call.Keys {
		if r.at[i] < s.revision {
			behind = append(behind, key)
		}
	}
	r.read(behind, r.keep)
	if s.revision > r.before {
		r.read(slices.Sorted(maps.Keys(s.seen)), func(key string, result *api.Result, _ meta.Revision) {
			if result.Revision != s.seen[key] {
				r.err = ErrStale
			}
		})
	}
}
