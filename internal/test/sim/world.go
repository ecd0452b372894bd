package sim

import (
	"container/heap"
	"fmt"
	"io"
	"math/rand/v2"
	"time"
)

// maxEvents ends a run that is busy without getting anywhere.
const maxEvents = 5_000_000

// world is what all the parts of a run share: the only clock, the only source of chance, and the trace.
type world struct {
	now    time.Duration
	random *rand.Rand
	trace  io.Writer // nil unless the run is traced
	stats  Stats
	// stormy is true until faults stop.
	stormy bool
	// tampered says that a story has lost or changed committed data on purpose, so that nothing is held to the past.
	tampered bool
	// everFilled says that some disk has been full.
	everFilled bool

	events    eventQueue
	scheduled int
}

func newWorld(seed uint64, trace io.Writer) *world {
	return &world{random: rand.New(rand.NewPCG(seed, 0)), trace: trace, stats: Stats{}, stormy: true}
}

// after schedules an action. Actions for the same moment run in the order they were scheduled.
func (w *world) after(delay time.Duration, action func()) {
	w.scheduled++
	if w.scheduled > maxEvents {
		failf("the run is still busy after %d events", maxEvents)
	}
	heap.Push(&w.events, &event{at: w.now + max(delay, 0), order: w.scheduled, action: action})
}

// advance runs everything that is due within a length of time.
func (w *world) advance(length time.Duration) {
	end := w.now + length
	for len(w.events) > 0 && w.events[0].at <= end {
		next := heap.Pop(&w.events).(*event)
		w.now = next.at
		next.action()
	}
	w.now = end
}

func (w *world) chance(probability float64) bool { return w.random.Float64() < probability }

// faultChance is a chance that comes up only during the storm.
func (w *world) faultChance(probability float64) bool {
	return w.stormy && probability > 0 && w.chance(probability)
}

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64(most-least)+1))
}

// upTo draws a time of at most most. It favours short times: each of six halvings of most is as likely as the next.
func (w *world) upTo(most time.Duration) time.Duration { return w.between(0, most>>w.random.IntN(6)) }

// fork gives a part of the run its own stream of random numbers.
func (w *world) fork() *rand.Rand { return rand.New(rand.NewPCG(w.random.Uint64(), w.random.Uint64())) }

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

// tracing reports whether the run is traced. It guards the lines that are too frequent to format for nothing.
func (w *world) tracing() bool { return w.trace != nil }

func (w *world) logf(format string, args ...any) {
	if w.tracing() {
		fmt.Fprintf(w.trace, "%10.6f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

// violation is what a failed check panics with, so that the run stops where it is.
type violation string

func failf(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

type event struct {
	at     time.Duration
	order  int
	action func()
}

// eventQueue is a heap of events, the earliest first.
type eventQueue []*event

func (a eventQueue) Len() int      { return len(a) }
func (a eventQueue) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *eventQueue) Push(e any)   { *a = append(*a, e.(*event)) }

func (a eventQueue) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].order < a[j].order
}

func (a *eventQueue) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

// stream delivers items in order, so one slow item holds up those behind it.
type stream struct{ last time.Duration }

func (s *stream) send(w *world, delay time.Duration, deliver func()) {
	s.last = max(s.last, w.now+delay)
	w.after(s.last-w.now, deliver)
}
