package statuspage

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/wire"
)

const (
	askTimeout = time.Second
	// settling is how long after the end of a slot every node should have its sample.
	settling = 500 * time.Millisecond
)

// history adds up the traffic that the nodes have recorded. It keeps what a node has reported before it went down.
type history struct {
	mu    sync.Mutex
	slots map[int64]*slot
	// lastSlot is the last slot that each node has reported, by its own clock.
	lastSlot map[meta.NodeID]int64
	// retired has the slot in which each node was seen to retire.
	retired map[meta.NodeID]int64
}

// slot is the whole cluster's traffic in one metrics.SlotLength.
type slot struct {
	reads, writes metrics.Sum
	// rates has each node's calls a second.
	rates map[string]float64
	// known has the nodes that have accounted for the slot, even if they served nothing in it.
	known map[meta.NodeID]bool
}

// traffic is the data of the charts, in points that are StepMs apart and end at EndMs.
type traffic struct {
	EndMs  int64  `json:"end_ms"`
	StepMs int64  `json:"step_ms"`
	Reads  series `json:"reads"`
	Writes series `json:"writes"`
	// Nodes has each node's calls a second at the last point. Adding up its shards' loads would miss those that round to
	// 0.
	Nodes map[string]float64 `json:"nodes,omitempty"`
	Gaps  []gap              `json:"gaps,omitempty"`
}

// gap is a run of points that lack the traffic of some nodes. Each node keeps its traffic in memory, so that is missing
// while the node does not answer, and for good after a restart.
type gap struct {
	From  int      `json:"from"`
	To    int      `json:"to"`
	Nodes []string `json:"nodes"`
}

// series has calls a second, and latencies in microseconds that are 0 where there was no call.
type series struct {
	Rate []float64 `json:"rate"`
	P50  []int     `json:"p50"`
	P99  []int     `json:"p99"`
}

func newHistory() *history {
	return &history{slots: map[int64]*slot{}, lastSlot: map[meta.NodeID]int64{}, retired: map[meta.NodeID]int64{}}
}

// noteRetirements notes when each node is retired, until ctx ends. It runs even while nobody looks at the page, since the
// record does not say when that happened.
func (h *history) noteRetirements(ctx context.Context, book *peer.AddressBook) {
	before := book.View()
	for after := range book.Views(ctx) {
		h.mu.Lock()
		for _, id := range before.Serving() {
			if after.Retired(id) {
				h.retired[id] = metrics.SlotAt(time.Now()) + 1
			}
		}
		h.mu.Unlock()
		before = after
	}
}

// refresh asks every member for its new samples, and returns the traffic up to now.
func (h *history) refresh(ctx context.Context, view *peer.View, pool *peer.Pool) traffic {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	last := metrics.SlotAt(time.Now().Add(-settling))
	var asking sync.WaitGroup
	for _, id := range view.Serving() {
		asking.Go(func() {
			if log, err := pool.Peer(view.Target(id, peer.Bulk)).Traffic(ctx, &wire.TrafficRequest{After: h.lastSlotOf(id)}); err == nil {
				h.add(id, log, time.Now())
			}
		})
	}
	asking.Wait()
	return h.through(last, view.Serving())
}

func (h *history) lastSlotOf(id meta.NodeID) int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastSlot[id]
}

// add adds a node's samples, shifted by as many whole slots as its clock is off, and notes the slots that it has accounted
// for.
func (h *history) add(id meta.NodeID, log *wire.TrafficLog, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	theirs := time.UnixMilli(log.NowMs)
	shift := int64(now.Sub(theirs).Round(metrics.SlotLength) / metrics.SlotLength)
	h.lastSlot[id] = min(h.lastSlot[id], metrics.SlotAt(theirs)+1) // Its clock may have been set back.
	for _, sample := range log.Samples {
		s := h.slot(sample.Slot + shift)
		s.reads.Add(sample.Reads)
		s.writes.Add(sample.Writes)
		s.rates[id.String()] = perSecond(sample.Reads.GetCalls() + sample.Writes.GetCalls())
		h.lastSlot[id] = sample.Slot
	}
	last := metrics.SlotAt(now.Add(-settling))
	for at := last; at >= last-metrics.Slots && at-shift > log.LostThrough; at-- {
		h.slot(at).known[id] = true
	}
}

// slot finds or makes a slot. The caller holds mu.
func (h *history) slot(at int64) *slot {
	if h.slots[at] == nil {
		h.slots[at] = &slot{rates: map[string]float64{}, known: map[meta.NodeID]bool{}}
	}
	return h.slots[at]
}

// through gives the traffic of the slots up to last, and forgets those that are too old to be shown.
func (h *history) through(last int64, members []meta.NodeID) traffic {
	h.mu.Lock()
	defer h.mu.Unlock()
	first, step := last-metrics.Slots+1, metrics.SlotLength.Milliseconds()
	maps.DeleteFunc(h.slots, func(at int64, _ *slot) bool { return at < first || at > last+metrics.Slots })
	maps.DeleteFunc(h.retired, func(_ meta.NodeID, at int64) bool { return at < first })
	nodes := slices.AppendSeq(slices.Clone(members), maps.Keys(h.retired))
	slices.Sort(nodes)
	nodes = slices.Compact(nodes)

	t := traffic{EndMs: last * step, StepMs: step}
	for at := first; at <= last; at++ {
		s := cmp.Or(h.slots[at], &slot{})
		var missing []string
		for _, id := range nodes {
			if retiredAt, retired := h.retired[id]; !s.known[id] && (!retired || at <= retiredAt) {
				missing = append(missing, id.String())
			}
		}
		t.markMissing(int(at-first), missing)
		t.Reads.add(&s.reads)
		t.Writes.add(&s.writes)
		if at == last {
			t.Nodes = maps.Clone(s.rates)
		}
	}
	return t
}

// markMissing notes the nodes whose traffic a point lacks. The points must come in order.
func (t *traffic) markMissing(point int, nodes []string) {
	switch last := len(t.Gaps) - 1; {
	case len(nodes) == 0:
	case last >= 0 && t.Gaps[last].To == point && slices.Equal(t.Gaps[last].Nodes, nodes):
		t.Gaps[last].To++
	default:
		t.Gaps = append(t.Gaps, gap{From: point, To: point + 1, Nodes: nodes})
	}
}

// add appends one point.
func (s *series) add(sum *metrics.Sum) {
	s.Rate = append(s.Rate, perSecond(sum.Calls))
	s.P50, s.P99 = append(s.P50, int(sum.Latency(0.5)*1e6)), append(s.P99, int(sum.Latency(0.99)*1e6))
}

func perSecond(calls uint64) float64 { return float64(calls) / metrics.SlotLength.Seconds() }
