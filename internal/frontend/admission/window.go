package admission

import "time"

const (
	// minWindow is some hundreds of small calls, which is enough for them to share syncs.
	minWindow = 256 << 10
	// queueDelay is how much longer calls may take in a busy node than in an idle one. Where they are slow anyway, they
	// may take a part of their own time longer: 1/slowPart.
	queueDelay = 20 * time.Millisecond
	slowPart   = 2
	// A window is sized anew after each period, which lasts targetsPerPeriod times the target, and at least minPeriod.
	targetsPerPeriod = 2
	minPeriod        = 100 * time.Millisecond
	// A call's time counts for at most so many periods, or a few that have waited for seconds would make the node seem slow.
	longestSample = 4
	// A window that has been busy for probeAfter periods drains once, to see whether the idle latency has fallen.
	probeAfter = 16
)

// window is how much work a node takes in at once: what it gets through in a little more than the time that a call needs
// on an idle node. More would only queue inside the node, in order of arrival, where nobody can be let past.
//
// Work counts until the end of the period after its own. A call that takes longer is waiting for something, such as a lock
// or a shard that is down, and keeps nobody out.
type window struct {
	size, maxSize int64
	// idleLatency is the time that calls take when the node has little to do. It was last seen in the period idleSeen.
	idleLatency time.Duration
	idleSeen    int64

	// period numbers the present one, which began at start. fresh is the unanswered work of that period, and older of the
	// one before.
	period       int64
	start        time.Duration
	fresh, older int64

	// answered is the work that has been answered in this period. Of that, idleWork was admitted to a nearly empty window,
	// and idleSeconds is the sum of its weights times its latencies.
	answered, idleWork int64
	idleSeconds        float64
	// backlogAt is when work was last answered that had been admitted to a busy node and no longer counted. The window looks
	// empty while such a backlog drains, but a call that waits behind it says nothing of an idle node.
	backlogAt time.Duration
}

// Ticket says when requests were admitted.
type Ticket struct {
	at     time.Duration
	period int64
	// idle says that the node had little else to do.
	idle bool
}

func newWindow(maxSize int64) window {
	return window{size: min(minWindow, maxSize), maxSize: maxSize}
}

func (w *window) used() int64 { return w.fresh + w.older }

func (w *window) hasRoom() bool {
	if w.idleLatency > queueDelay/2 && w.period > w.idleSeen+probeAfter {
		return w.used() < min(minWindow, w.size)
	}
	return w.used() < w.size
}

// target is the time that calls may take.
func (w *window) target() time.Duration {
	return w.idleLatency + max(w.idleLatency/slowPart, queueDelay)
}

// end is when the present period is over.
func (w *window) end() time.Duration { return w.start + max(targetsPerPeriod*w.target(), minPeriod) }

// advance begins a new period if the time for that has come, and sizes the window by Little's law. The size falls by at
// most half, so that one slow sync does not close it.
func (w *window) advance(now time.Duration) {
	if now < w.end() {
		return
	}
	if w.idleWork > 0 {
		w.idleLatency = time.Duration(w.idleSeconds / float64(w.idleWork) * float64(time.Second))
	}
	inTarget := int64(float64(w.answered) * float64(w.target()) / float64(now-w.start))
	w.size = min(max(inTarget, w.size/2, minWindow), w.maxSize)
	w.period++
	w.start = now
	w.fresh, w.older = 0, w.fresh
	w.answered, w.idleWork, w.idleSeconds = 0, 0, 0
}

// admit counts some work.
func (w *window) admit(work int64, now time.Duration) Ticket {
	ticket := Ticket{at: now, period: w.period, idle: w.used() < minWindow}
	w.fresh += work
	return ticket
}

// add changes the work that counts for a period.
func (w *window) add(period, work int64) {
	switch period {
	case w.period:
		w.fresh += work
	case w.period - 1:
		w.older += work
	}
}

// release takes in some work that has been answered.
func (w *window) release(ticket Ticket, work int64, now time.Duration) {
	w.add(ticket.period, -work)
	w.answered += work
	if !ticket.idle && work > 0 && ticket.period < w.period-1 {
		w.backlogAt = now
	}
	if ticket.idle && work > 0 && ticket.at >= w.backlogAt {
		w.idleSeen = w.period
		w.idleWork += work
		w.idleSeconds += float64(work) * min(now-ticket.at, longestSample*(w.end()-w.start)).Seconds()
	}
}
