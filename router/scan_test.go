package router

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// library answers pages as leaders would. Each letter is a key, and a page has at most two rows.
type library struct {
	shards []meta.Descriptor
	clocks map[meta.ShardID]int64
	// polled is the shards that gave a revision, and read the revisions at which rows were given.
	polled []meta.ShardID
	read   []int64
}

func (l *library) routes() (routes []*api.Route) {
	for _, shard := range l.shards {
		routes = append(routes, &api.Route{Shard: shard.Proto(), Leader: 1, Term: 1})
	}
	return routes
}

func (l *library) page(id meta.ShardID, request *api.ScanPage) *api.Page {
	shard := l.shards[slices.IndexFunc(l.shards, func(d meta.Descriptor) bool { return d.ID == id })].Range
	asked := meta.Range{Start: string(request.Start), End: string(request.End)}
	page := &api.Page{Revision: request.Revision, More: !shard.Covers(asked), Resume: []byte(shard.End)}
	if request.Reverse {
		page.Resume = []byte(shard.Start)
	}
	keys := keysIn(Query{Range: asked.Intersect(shard), Limit: request.Limit, Reverse: request.Reverse})
	if request.Revision == 0 {
		page.Revision, l.polled = l.clocks[id], append(l.polled, id)
		page.Withheld = !request.RevisionOnly && page.More && (request.Limit == 0 || int64(len(keys)) < request.Limit)
	}
	if request.RevisionOnly || page.Withheld {
		return page
	}
	if len(keys) > 2 {
		page.More, page.Resume = true, []byte(keys[2])
		if keys = keys[:2]; request.Reverse {
			page.Resume = []byte(keys[1])
		}
	}
	for _, key := range keys {
		page.Rows = append(page.Rows, &api.KeyValue{Key: []byte(key)})
	}
	l.read = append(l.read, page.Revision)
	return page
}

func keysIn(query Query) (keys []string) {
	for _, letter := range letters {
		if query.Range.Contains(string(letter)) {
			keys = append(keys, string(letter))
		}
	}
	if query.Reverse {
		slices.Reverse(keys)
	}
	if query.Limit > 0 {
		keys = keys[:min(len(keys), int(query.Limit))]
	}
	return keys
}

func (l *library) run(s script, scan *Scan) (keys []string) {
	finish := func(call *Call) {
		rows, err := scan.Finish(call)
		same(s.t, "error", err, nil)
		for _, row := range rows {
			keys = append(keys, string(row.Key))
		}
	}
	for round := 0; !scan.Done(); round++ {
		if round == 100 {
			s.t.Fatal("the scan does not end")
		}
		for call := scan.Next(s.Dispatcher); call != nil; call = scan.Next(s.Dispatcher) {
			s.submit(call).Done = finish
		}
		calls, locates := s.drain()
		for _, request := range locates {
			s.reply(request, &api.Reply{Routes: l.routes()})
		}
		for _, request := range slices.Backward(calls) {
			s.reply(request, &api.Reply{Page: l.page(meta.ShardID(request.Shard), request.GetScan())})
		}
		s.Finished().Notify()
	}
	return keys
}

func TestScanReadsEveryShardAtTheHighestRevision(t *testing.T) {
	bounds := append([]string{"", ""}, keysIn(Query{})...)
	for seed := range uint64(500) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			l := &library{clocks: map[meta.ShardID]int64{}}
			_, l.shards = history(random)
			for _, shard := range l.shards {
				l.clocks[shard.ID] = 1 + random.Int64N(1000)
			}
			known := slices.DeleteFunc(l.routes(), func(*api.Route) bool { return random.IntN(3) == 0 })
			query := Query{
				Range:   meta.Range{Start: bounds[random.IntN(len(bounds)/2)], End: bounds[random.IntN(len(bounds))]},
				Limit:   random.Int64N(2) * random.Int64N(8),
				Reverse: random.IntN(2) == 0,
			}
			scan := NewScan(query)
			sameList(t, fmt.Sprintf("keys of %+v", query), l.run(newScript(t, known...), scan), keysIn(query)...)
			l.checkSnapshot(t, query, int64(scan.Revision()))
		})
	}
}

func (l *library) checkSnapshot(t *testing.T, query Query, snapshot int64) {
	for _, revision := range l.read {
		same(t, "revision of a page", revision, snapshot)
	}
	keys := keysIn(query)
	if query.Range.Empty() || len(keys) == 0 {
		return
	}
	needed := query.Range
	if int64(len(keys)) == query.Limit {
		needed = meta.Range{Start: slices.Min(keys), End: slices.Max(keys) + "\x00"}
	}
	for _, shard := range l.shards {
		if shard.Range.Overlaps(needed) && (!slices.Contains(l.polled, shard.ID) || l.clocks[shard.ID] > snapshot) {
			t.Fatalf("the snapshot %d may miss writes of shard %d, which is at %d", snapshot, shard.ID, l.clocks[shard.ID])
		}
	}
}

func TestScanPollsABoundedNumberOfShardsAtOnce(t *testing.T) {
	s := newScript(t, part(2, "", "0000", 1))
	for i := range 2 * MaxScanCalls {
		s.tell(4, part(meta.ShardID(i+3), fmt.Sprintf("%04d", i), fmt.Sprintf("%04d", i+1), 1))
	}
	scan := NewScan(Query{})
	calls := 0
	for scan.Next(s.Dispatcher) != nil {
		calls++
	}
	same(t, "calls", calls, MaxScanCalls)
}

func TestScanPassesEmptyShardsInFewRoundTrips(t *testing.T) {
	// The library gives up after 100 round trips, and none of these shards holds a letter but the first and the last.
	l := &library{clocks: map[meta.ShardID]int64{}}
	start := ""
	for i := range 2001 {
		end := fmt.Sprintf("a%04d", i)
		if i == 2000 {
			end = ""
		}
		id := meta.FirstShard + meta.ShardID(i)
		l.shards = append(l.shards, meta.Descriptor{
			ID: id, Range: meta.Range{Start: start, End: end}, Generation: 2, Voters: []meta.ReplicaID{meta.NewReplicaID(1, 1)},
		})
		l.clocks[id], start = 7, end
	}
	for _, query := range []Query{{}, {Reverse: true}, {Range: meta.Range{Start: "a0001", End: "a1900"}}} {
		sameList(t, fmt.Sprintf("keys of %+v", query), l.run(newScript(t, l.routes()...), NewScan(query)), keysIn(query)...)
	}
}
