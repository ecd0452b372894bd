package sim

import (
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/wire"
)

// linkFaults is how the streams between clients and nodes fare.
type linkFaults struct {
	Latency time.Duration
	// The chances that a frame stalls its stream, for up to StallLength, and that it breaks it.
	Stall, Break float64
	StallLength  time.Duration
}

// link is a client's stream to a node. It keeps order and neither loses nor doubles a frame, until it breaks.
type link struct {
	*world
	client string
	faults linkFaults
	// cut reports whether a partition lies between the two ends. Frames are held until it is gone.
	cut  func() bool
	held []func()
	// The two ends. serve and ended are nil until a node accepts the link.
	serve   func(*api.RequestFrame)
	ended   func()
	receive func(*api.ReplyFrame)
	down    func()

	requests, replies stream
	// The client learns first that a link is broken. What it had sent may still arrive until the link is severed too.
	broken, severed bool
}

func (l *link) request(frame *api.RequestFrame) {
	l.carry(&l.requests, func() {
		if !l.severed {
			l.serve(decode(wire.Encode(frame), &api.RequestFrame{}))
		}
	})
}

func (l *link) reply(frame *api.ReplyFrame) {
	l.carry(&l.replies, func() {
		if !l.broken {
			l.receive(decode(wire.Encode(frame), &api.ReplyFrame{}))
		}
	})
}

// carry decides one frame's fate.
func (l *link) carry(s *stream, deliver func()) {
	delay := l.between(l.faults.Latency/2, l.faults.Latency)
	if l.faultChance(l.faults.Stall) {
		delay += l.upTo(l.faults.StallLength)
	}
	if l.faultChance(l.faults.Break) {
		// Stragglers from a broken link race with their own resends.
		delay += pick(l.world, 0, l.upTo(l.faults.StallLength))
		l.breakAfter(l.upTo(4 * l.faults.Latency))
	}
	s.send(l.world, delay, func() {
		l.held = append(l.held, deliver)
		if len(l.held) == 1 {
			l.release()
		}
	})
}

func (l *link) release() {
	if l.cut() {
		l.after(20*ms, l.release)
		return
	}
	held := l.held
	l.held = nil
	for _, deliver := range held {
		deliver()
	}
}

func (l *link) breakAfter(delay time.Duration) {
	l.after(delay, func() {
		if l.broken {
			return
		}
		l.broken = true
		l.after(pick(l.world, 0, l.faults.StallLength), func() {
			l.severed = true
			if l.ended != nil {
				l.ended()
			}
		})
		l.down()
	})
}
