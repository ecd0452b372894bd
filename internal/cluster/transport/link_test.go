package transport

import (
	"context"
	"testing"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

func TestQueuesForStalledPeersStayWithinOneBudgetAndLeaveRoomForTheOthers(t *testing.T) {
	const queueBytes = 1 << 20
	frame := &wire.Frame{Raft: make([]*wire.RaftMessage, 100)}
	for _, stalled := range []int{5, 50} {
		cfg := Config{QueueBytes: queueBytes}
		all := &New(t.Context(), cfg).backlog
		healthy := newLink(cfg, all, meta.NodeID(stalled), peer.Log)
		var links []*link
		for id := range stalled {
			links = append(links, newLink(cfg, all, meta.NodeID(id), peer.Log))
		}
		for _, l := range links {
			for range 2 * queueBytes / frame.SizeVT() {
				l.push(frame)
			}
		}
		if held := all.unsent.Used(); held < 2*queueBytes || held > 4*queueBytes {
			t.Errorf("the queues for %d stalled peers hold %d bytes", stalled, held)
		}
		for range 10 {
			healthy.push(frame)
		}
		if got, want := healthy.unsent.Used(), int64(10*frame.SizeVT()); got != want {
			t.Errorf("beside %d stalled peers, another's queue took %d bytes of %d", stalled, got, want)
		}
		for _, l := range append(links, healthy) {
			l.discard()
		}
		if held := all.unsent.Used(); held != 0 {
			t.Errorf("empty queues count as %d bytes", held)
		}
	}
}

func TestALinkThatHasEndedTakesNothingFromTheOthers(t *testing.T) {
	cfg := Config{QueueBytes: 1 << 20}
	all := &New(t.Context(), cfg).backlog
	l := newLink(cfg, all, 1, peer.Log)
	frame := &wire.Frame{Raft: make([]*wire.RaftMessage, 100)}
	l.push(frame)
	ended, end := context.WithCancel(t.Context())
	end()
	l.run(ended)
	l.push(frame)
	if held, links := all.unsent.Used(), all.links.Load(); held != 0 || links != 0 {
		t.Errorf("after the only link has ended, %d bytes and %d links are counted", held, links)
	}
}
