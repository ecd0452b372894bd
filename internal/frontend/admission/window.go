package admission

import "time"

const (
	// minWindow is some hundreds of small calls, which is enough for them to share syncs.
	minWindow = 256 << 10
	// queueDelay is how much longer calls may take in a busy node than in an idle one. Where they take longer than this
	// anyway, they may take twice their time.
	queueDelay = 20 * time.Millisecond
	// A window is sized anew after each period, which lasts targetsPerPeriod times the target, and at least minPeriod.
	targetsPerPeriod = 4
	minPeriod        = 100 * time.Millisecond
)

// window is how much work a node takes in at once: what it gets through in a little more than the time that a call needs
// on an idle node. More would only queue inside the node, in order of arrival, where nobody can be let past.
//
// Work counts until the end of the period after its own. A call that takes longer is waiting for something, such as a lock
// or a shard that is down, and keeps nobody out.
type window struct {
	size, maxSize int64
	// idleLatency is the time that calls take when the node has little to do.
	idleLatency time.Duration

	// period numbers the present one, which began at start. fresh is the unanswered work of that period, and older of the
	// one before.
	period       int64
	start        time.Duration
	fresh, older int64

	// answered is the work that has been answered in this period, and latencies the sum of each one's weight times its seconds.
	answered  int64
	latencies float64
	// busy says that in this period work has been let in on top of minWindow.
	busy bool
}

func newWindow(maxSize int64) window {
	return window{size: min(minWindow, maxSize), maxSize: maxSize}
}

func (w *window) used() int64 { return w.fresh + w.older }

func (w *window) hasRoom() bool { return w.used() < w.size }

// target is the time that calls may take.
func (w *window) target() time.Duration { return w.idleLatency + max(w.idleLatency, queueDelay) }

// end is when the present period is over.
func (w *window) end() time.Duration { return w.start + max(targetsPerPeriod*w.target(), minPeriod) }

// advance begins a new period if the time for that has come, and sizes the window by Little's law. The size falls by at
// most half, so that one slow sync does not close it.
func (w *window) advance(now time.Duration) {
	if now < w.end() {
		return
	}
	if w.answered > 0 {
		latency := time.Duration(w.latencies / float64(w.answered) * float64(time.Second))
		if !w.busy || latency < w.idleLatency {
			w.idleLatency = (w.idleLatency + latency) / 2
		}
	}
	inTarget := int64(float64(w.answered) * float64(w.target()) / float64(now-w.start))
	w.size = min(max(inTarget, w.size/2, minWindow), w.maxSize)
	w.period++
	w.start = now
	w.fresh, w.older = 0, w.fresh
	w.answered, w.latencies, w.busy = 0, 0, false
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

// measure takes in the time that some work has taken. That counts for no more than a period, or a few calls that have
// waited for seconds would make the node seem slow.
func (w *window) measure(work int64, took time.Duration) {
	w.answered += work
	w.latencies += float64(work) * min(took, w.end()-w.start).Seconds()
}
