package statuspage

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/monitor/survey"
	"github.com/shardd/shardd/internal/wire"
)

func on(nodes ...meta.NodeID) (replicas []uint64) {
	for _, node := range nodes {
		replicas = append(replicas, uint64(meta.NewReplicaID(1, node)))
	}
	return replicas
}

// cluster has n1 to n4 live and n5 down, and shards on the first three that start at "", k000001, k000002 and so on.
func cluster(shards int) *api.SurveyResponse {
	found := &api.SurveyResponse{Health: &api.Health{}}
	for id := range uint32(5) {
		found.Nodes = append(found.Nodes, &api.NodeStatus{Id: id + 1, Live: id < 4})
	}
	var start []byte
	for i := range shards {
		d := &api.Descriptor{Id: uint64(i + 2), Start: start, Voters: on(1, 2, 3)}
		if i < shards-1 {
			d.End = fmt.Appendf(nil, "k%06d", i+1)
		}
		found.Shards, start = append(found.Shards, &api.ShardStatus{Route: &api.Route{Shard: d, Leader: 1}}), d.End
	}
	return found
}

type site struct {
	*testing.T
	http.Handler
	surveys atomic.Int32
}

func newSite(t *testing.T, found *api.SurveyResponse) *site {
	s := &site{T: t}
	s.Handler = Handler(t.Context(), Config{
		Book: peer.NewAddressBook(&wire.NodeInfo{}), Waiting: func() string { return "" },
		HidesKeys: func(*http.Request) bool { return false },
		Chart: func(context.Context) (survey.Chart, error) {
			s.surveys.Add(1)
			return survey.ChartOf(found, 3), nil
		},
	})
	return s
}

func (s *site) get(path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	s.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func (s *site) report(query string) (r report) {
	s.Helper()
	if err := json.Unmarshal(s.get("/status/report?"+query).Body.Bytes(), &r); err != nil {
		s.Errorf("the report for %s: %v", query, err)
	}
	return r
}

func TestViewersOfManyShardsShareOneSurveyAndGetASmallMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		found := cluster(100_000)
		found.Shards[54_321].Load, found.Shards[99_999].Route.Leader = 7000, 0
		s := newSite(t, found)
		var viewers sync.WaitGroup
		for range 10 {
			viewers.Go(func() {
				if size := s.get("/status/report?cells=99999999").Body.Len(); size > 32<<10 {
					t.Errorf("a report has %d bytes", size)
				}
			})
		}
		viewers.Wait()
		time.Sleep(14 * time.Second)
		m := s.report("cells=1000").Map
		if m.PerCell != 100 || len(m.Values) != 1000 || m.Values[543] != 7000 || m.States != strings.Repeat("0", 999)+"3" {
			t.Errorf("the hot shard or the leaderless one is lost in a map of %d cells of %d", len(m.Values), m.PerCell)
		}
		if taken := s.surveys.Load(); taken != 1 {
			t.Errorf("%d surveys were taken in 14 s", taken)
		}
		time.Sleep(2 * time.Second)
		var cell stretch
		if err := json.Unmarshal(s.get("/status/shards?from=54300&count=100").Body.Bytes(), &cell); err != nil || cell.Notable.Start != "k054321" {
			t.Errorf("the hot cell is %+v, %v", cell, err)
		}
		if taken := s.surveys.Load(); taken != 2 {
			t.Errorf("%d surveys were taken in 16 s", taken)
		}
	})
}

func TestStatesAndChanges(t *testing.T) {
	found := cluster(7)
	shard := func(i int) *api.Descriptor { return found.Shards[i].Route.Shard }
	shard(1).Learners, shard(1).Leaving = on(4), on(2)[0]
	shard(2).Outgoing, shard(2).Voters, shard(2).Leaving = on(1, 2, 3), on(1, 2, 4), on(3)[0]
	shard(3).Voters = on(1, 2, 5)
	shard(5).Absorbing = &api.Absorbing{}
	found.Shards = slices.Delete(found.Shards, 4, 5)

	r := newSite(t, found).report("key=k000004x")
	if r.Map.States != "0112310" {
		t.Errorf("the states are %s", r.Map.States)
	}
	if gap := r.Map.Found; gap.ID != 0 || gap.Start != "k000004" || gap.End != "k000005" {
		t.Errorf("a key that no live node holds is found in %+v", gap)
	}
	if moving := r.Overview.Changes[0].Shard; fmt.Sprint(moving.Replicas, moving.Learners) != "[n1 n2 n3] [n4]" {
		t.Errorf("a shard that is being copied to n4 is %+v", moving)
	}
	var changes []string
	for _, c := range r.Overview.Changes {
		changes = append(changes, fmt.Sprintf("%d %s %s>%s", c.Shard.ID, c.Step, c.From, c.To))
	}
	if want := []string{"3 copying n2>n4", "4 switching n3>n4", "7 merging >"}; !slices.Equal(changes, want) {
		t.Errorf("the changes are %q, want %q", changes, want)
	}
}

func TestAnyQueryGivesAMap(t *testing.T) {
	s := newSite(t, cluster(10))
	for query, want := range map[string][2]int{
		"":                             {0, 10},
		"from=3&count=4&cells=1":       {3, 4},
		"from=9&count=4":               {6, 4},
		"from=-1&count=-1&cells=-1":    {0, 10},
		"from=x&count=1e9&by=?&key=%z": {0, 10},
		"from=99999999999999999999&count=99999999999999999999&cells=99999999999999999999": {0, 10},
	} {
		if m := s.report(query).Map; m.From != want[0] || m.Count != want[1] {
			t.Errorf("%q shows %d shards from %d, want %v", query, m.Count, m.From, want)
		}
	}
	for key, place := range map[string]int{"\x00": 0, "k000003": 3, "\xff": 9, `"k000003\xff"`: 3, " \"k000003\" ": 3, "'z'": 0} {
		if found := s.report("key=" + url.QueryEscape(key)).Map.Found; found.Place != place {
			t.Errorf("%q is found in shard number %d, want %d", key, found.Place, place)
		}
	}
}

func TestFilesComeWithThePolicy(t *testing.T) {
	s := newSite(t, cluster(1))
	for path, want := range map[string]int{"/": 200, "/status/page.js": 200, "/status/none.js": 404, "/status/": 404, "/status/..%2fpage.go": 400} {
		if response := s.get(path); response.Code != want || response.Header().Get("Content-Security-Policy") != policy {
			t.Errorf("%s answered %d with %v, want %d", path, response.Code, response.Header(), want)
		}
	}
}

func TestTrafficAddsUpOverNodesWhoseClocksDiffer(t *testing.T) {
	now, h := time.UnixMilli(1_800_000_000_700), newHistory()
	for id, ahead := range map[meta.NodeID]time.Duration{1: 0, 2: time.Hour, 3: -300 * time.Millisecond} {
		theirs := now.Add(ahead)
		// The buckets end at 62.5 µs, 125 µs, 250 µs and 500 µs.
		h.add(id, &wire.TrafficLog{NowMs: theirs.UnixMilli(), Samples: []*wire.TrafficSample{
			{Slot: metrics.SlotAt(theirs), Reads: &wire.Served{Calls: 200, Latencies: []uint64{0, 0, 0, 100}}},
		}}, now)
		if h.lastSlotOf(id) != metrics.SlotAt(theirs) {
			t.Errorf("%v would be asked for the same sample again", id)
		}
	}
	got, last := h.through(metrics.SlotAt(now), nil), metrics.Slots-1
	if r := got.Reads; r.Rate[last] != 300 || r.P50[last] != 375 || r.P99[last] != 497 || r.Rate[last-1] != 0 || got.Writes.P50[last] != 0 {
		t.Errorf("reads come at %v a second, with a median of %d µs and a p99 of %d", r.Rate[last], r.P50[last], r.P99[last])
	}
	if len(got.Nodes) != 3 || got.Nodes["n2"] != 100 {
		t.Errorf("the nodes' rates are %v", got.Nodes)
	}
	if h.through(metrics.SlotAt(now)+metrics.Slots, nil); len(h.slots) > 0 {
		t.Error("slots are kept for ever")
	}
}

func TestAKeyWithFaultyQuotesIsNotTakenForAnother(t *testing.T) {
	s := newSite(t, cluster(10))
	for _, typed := range []string{`"`, `""`, `"k000003`, `"k000003\q"`, `"k000003\xf"`, `"k000003"x`, ` "k0" "3"`, `"k000003"…`} {
		if m := s.report("key=" + url.QueryEscape(typed)).Map; m.Found != nil || m.NotSought == "" {
			t.Errorf("%s is found in %+v", typed, m.Found)
		}
	}
	if m := s.report("key=+k000003").Map; m.Sought != `" k000003"` {
		t.Errorf("a key that begins with a space is shown as %s", m.Sought)
	}
}

func TestLongKeysInAListCanBeToldApart(t *testing.T) {
	long := strings.Repeat("é/", 200)
	keys := []string{long, long + "a" + long + "1" + long, long + "a" + long + "2" + long, long + "b" + long + "1" + long, long + "\xff", "short"}
	seen := map[string]bool{}
	for _, key := range keys {
		label := distinguish(key, keys)
		if seen[label] || len(label) > 80 || strings.Contains(label, `\xc3`) || strings.Contains(label, `\xa9`) {
			t.Errorf("the label %s is another's too, or long, or cuts a character", label)
		}
		seen[label] = true
	}
}

func TestTrafficThatANodeHasNotToldIsMarkedAsMissing(t *testing.T) {
	now, h := time.UnixMilli(1_800_000_000_700), newHistory()
	last := metrics.SlotAt(now)
	tell := func(id meta.NodeID, slotsAgo, lostThrough int64) {
		then := now.Add(-time.Duration(slotsAgo) * metrics.SlotLength)
		h.add(id, &wire.TrafficLog{NowMs: then.UnixMilli(), LostThrough: lostThrough}, then)
	}
	tell(1, 0, 0)        // idle all along
	tell(2, 0, last-100) // restarted
	tell(3, 10, 0)       // died while the page was open
	h.retired[4] = last - 200
	want := "[{0 100 [n2 n4]} {100 200 [n2]} {290 300 [n3]}]"
	if got := fmt.Sprint(h.through(last, []meta.NodeID{1, 2, 3}).Gaps); got != want {
		t.Errorf("the gaps are %s, want %s", got, want)
	}
}
