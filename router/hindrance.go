package router

import (
	"time"

	"github.com/shardd/shardd/api"
)

// The pause before a write that met a lock is sent again is random, and its bound doubles between these.
const (
	minLockPause = time.Millisecond
	maxLockPause = 64 * time.Millisecond
	// An attempt that is turned away has cost a write or two in each of its shards.
	// So its bound goes on to half the time that they have waited, up to maxAttemptPause.
	maxAttemptPause = 4 * time.Second
)

const lockedReason = "another transaction had locked a key; allow more time, or see shardctl status"

// hindrance is the history of a call that transactions have been in the way of.
type hindrance struct {
	since time.Duration
	// pause is the bound of the last one, and timer ends it.
	pause time.Duration
	timer *timer
	// late counts the attempts that missed their deadlines.
	late   uint32
	reason string
}

func (h *hindrance) lateness() uint32 {
	if h == nil {
		return 0
	}
	return h.late
}

// hinder has a call sent again that was answered LOCKED or LATE. The other calls for its shard go on meanwhile.
func (d *Dispatcher) hinder(call *Call, result *api.Result) {
	if call.hindrance == nil {
		call.hindrance = &hindrance{since: d.now}
	}
	h := call.hindrance
	h.reason = lockedReason
	if result.Outcome == api.Outcome_LATE {
		h.late, h.reason = h.late+1, result.Reason
	}
	if call.Kind == Get {
		d.displace(call)
		return
	}
	bound := maxLockPause
	if call.straddles && result.Outcome == api.Outcome_LOCKED {
		bound = min(max((d.now-h.since)/2, maxLockPause), maxAttemptPause)
	}
	h.pause = min(max(2*h.pause, minLockPause), bound)
	d.putOff(call)
}

// putOff keeps a call back for a random part of its hindrance's pause.
func (d *Dispatcher) putOff(call *Call) {
	detach(call)
	d.paused.pushBack(call)
	h := call.hindrance
	h.timer = d.timers.set(d.now+time.Duration(1+d.rand.Int64N(int64(h.pause))), func() {
		call.submitted = d.now
		d.displace(call)
	})
}
