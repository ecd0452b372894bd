package etcdapi

import (
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// maxHold is the longest that a stream's events are held back for the sake of its progress.
	maxHold = 250 * time.Millisecond
	// A caller has a habit of asking for progress once it has asked at habitRequests revisions, each within habitGap of the last.
	habitRequests = 3
	habitGap      = 10 * time.Second
)

// streamProgress tells a caller the revision that all the watches of its stream have reached.
//
// A client resumes every watch just above that revision. So each must have had all its events through it, and none may have
// had a later one. The watches move apart, so a round first waits until all have reached the revision that was asked for.
// If one has gone further by then, the stream holds back later events while the others draw level.
type streamProgress struct {
	stream *watchStream
	// running is the round under way, and next gathers the requests that have come since it began.
	running, next progressRound
	// lagging is the watchers that may not have reached the running round's revision.
	lagging []*watcher
	// shown is the highest revision that any watch has been brought to, and announced the highest that a round has sent.
	shown, announced meta.Revision
	// holdEnds is nil unless events are being held back.
	holdEnds <-chan time.Time
	// counterMoved is raised while the caller has lately asked for progress.
	counterMoved flow.Signal
	habit        requestHabit
}

// requestHabit counts the revisions at which a caller has lately asked for progress.
type requestHabit struct {
	count    int
	revision meta.Revision
	at       time.Time
}

// note takes in a request, and reports whether the caller has a habit of them.
func (h *requestHabit) note(current meta.Revision, now time.Time) bool {
	if now.Sub(h.at) > habitGap {
		h.count = 0
	}
	if current > h.revision {
		h.count++
	}
	h.revision, h.at = current, now
	return h.count >= habitRequests
}

// progressRound is zero if there is none.
type progressRound struct {
	through meta.Revision
	// requests counts those that it answers, each with a response. A round without any sends one.
	requests int
}

// request takes in the caller's request, which came when the cluster was at a revision.
//
// Kubernetes asks only every 100 ms while a consistent read waits for its cache. So a caller that keeps asking is then told of
// progress unasked for a while, which spares its next reads that wait. One that asks now and then sees just what etcd would
// send, and Kubernetes' own tests count on that.
func (p *streamProgress) request(current meta.Revision) {
	if p.habit.note(current, time.Now()) {
		p.stream.server.counter.follow(p.stream.cluster, p.counterMoved)
	}
	if p.allStartBy(current) {
		p.next = progressRound{through: max(p.next.through, current), requests: p.next.requests + 1}
	}
}

// offer has the caller told of a revision that it has not asked for, if that is news.
func (p *streamProgress) offer(current meta.Revision) {
	if current > max(p.announced, p.running.through, p.next.through) && p.allStartBy(current) {
		p.next.through = current
	}
}

// allStartBy reports whether the stream has watches, and none that starts above a revision. Otherwise etcd tells of no progress.
func (p *streamProgress) allStartBy(revision meta.Revision) bool {
	live := p.stream.live()
	return len(live) > 0 && !slices.ContainsFunc(live, func(w *watcher) bool { return w.start > revision })
}

// join takes in a new watcher.
func (p *streamProgress) join(w *watcher) {
	p.shown = max(p.shown, w.sent)
	if w.sent < p.running.through {
		p.lagging = append(p.lagging, w)
		p.stream.cluster.Hasten(p.running.through, []*kv.Watch{w.watch})
	}
}

// limit is the highest revision whose events may be sent now.
func (p *streamProgress) limit() meta.Revision {
	if p.holdEnds != nil {
		return p.running.through
	}
	return meta.Newest
}

// advance takes the rounds as far as they can go now.
func (p *streamProgress) advance() error {
	for {
		p.lagging = slices.DeleteFunc(p.lagging, func(w *watcher) bool { return w.watch == nil || w.sent >= p.running.through })
		switch {
		case len(p.lagging) > 0 || p.running.through == 0 && p.next.through == 0:
			return nil
		case p.running.through == 0:
			p.running, p.next = p.next, progressRound{}
			p.aim()
		case p.shown > p.running.through:
			if p.aim(); len(p.lagging) > 0 {
				p.holdEnds = time.After(maxHold)
			}
		default:
			if err := p.announce(); err != nil {
				return err
			}
		}
	}
}

// aim raises the running round to all that has been shown, and hastens the watchers that have yet to get there.
func (p *streamProgress) aim() {
	p.running.through = max(p.running.through, p.shown)
	var watches []*kv.Watch
	for _, w := range p.stream.live() {
		if w.sent < p.running.through {
			p.lagging = append(p.lagging, w)
			watches = append(watches, w.watch)
		}
	}
	p.stream.cluster.Hasten(p.running.through, watches)
}

// announce ends the running round. It sends nothing if a watch has come meanwhile that would then resume before its start.
func (p *streamProgress) announce() error {
	round := p.running
	p.running = progressRound{}
	p.release()
	if !p.allStartBy(round.through+1) || round.requests == 0 && round.through == p.announced {
		return nil
	}
	p.shown, p.announced = round.through, round.through
	for range max(round.requests, 1) {
		if err := p.stream.send(round.through, &pb.WatchResponse{WatchId: noWatchID}); err != nil {
			return err
		}
	}
	return nil
}

// release ends the holding back of events, if there is any.
func (p *streamProgress) release() {
	if p.holdEnds == nil {
		return
	}
	p.holdEnds = nil
	for _, w := range p.stream.live() {
		p.stream.ready.Push(w)
	}
}
