package sim

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/router"
)

// awkwardKeys ascend. They begin one another and hold the bytes that the store escapes and ends keys with.
var awkwardKeys = []string{
	"\x00", "\x00\x00", "\x00\x01", "\x00\xff", "\x01", "a", "a\x00", "a\x00\x00", "a\x00\x01", "a\x00\x01\xff\xff\xff\xff\xff\xff\xff\xfe",
	"a\x00\xff", "a\x01", "aa", "a\xff", "b", "cluster", "m", "m\n", "shards", "u", "\xfe", "\xff", "\xff\x00", "\xff\xff",
}

// callMix is what the callers do.
type callMix struct {
	// Keys ascend. Every third is a counter.
	Keys []string
	// Rest is the longest pause between a caller's bursts of calls.
	Rest time.Duration
	// Cancel is the chance that a call has a deadline.
	Cancel float64
	// Dawdle is the chance that a scan takes seconds over a page.
	Dawdle float64
	// Flood adds enough gets to make a shard hot.
	Flood bool
}

// workload makes users' calls and keeps their history.
type workload struct {
	*schedule
	mix     callMix
	history *history
	pins    *pinChecker
	// revisions holds, for each key, those that calls have returned, the latest last.
	revisions map[string][]int64
}

// maxOverdue bounds the calls that one caller has gone on without.
const maxOverdue = 6

// runCaller makes bursts of calls until the workload stops. It goes on without a call that takes long, or one shard's
// outage would soon hold all the callers, and nobody would be left to notice what else goes wrong.
func (w *workload) runCaller(c *client, onlyReads bool) {
	outstanding := 0
	rest := func() time.Duration { return pick(w.world, 0, 0, w.upTo(time.Millisecond), w.between(0, w.mix.Rest)) }
	w.repeat(rest, func(done func()) {
		goOn := sync.OnceFunc(done)
		if outstanding++; outstanding <= maxOverdue {
			w.after(w.between(50*ms, 500*ms), goOn)
		}
		w.callAtRandom(c, onlyReads, func() {
			outstanding--
			goOn()
		})
	})
}

// flood makes some thousands of gets a second. They are too many for the history, and must only succeed.
func (w *workload) flood(c *client) {
	const burst = 700
	w.repeat(func() time.Duration { return 100 * ms }, func(done func()) {
		left, end := burst, w.begin(&task{"a flood of gets"})
		finish := func(call *router.Call) {
			if call.Err != nil {
				failf("a get of %q failed: %v", call.Key, call.Err)
			}
			if left--; left == 0 {
				end()
				done()
			}
		}
		c.handle(func() {
			for range burst {
				c.dispatcher.Submit(&router.Call{Kind: router.Get, Key: pick(w.world, w.mix.Keys...), Done: finish})
			}
		})
	})
}

func (w *workload) callAtRandom(c *client, onlyReads bool, done func()) {
	i := w.random.IntN(len(w.mix.Keys))
	switch draw := w.random.IntN(10); {
	case draw == 0:
		w.scan(c, w.drawQuery(), w.drawDawdle, func(error) { done() })
	case draw < 4 || onlyReads:
		w.call(c, w.mix.Keys[i], nil, done)
	default:
		w.call(c, w.mix.Keys[i], w.drawChange(w.mix.Keys[i], i%3 == 0), done)
	}
}

// drawChange never gives the same value or delta twice, so a stored version shows which write made it.
func (w *workload) drawChange(key string, counter bool) *router.Change {
	change := &router.Change{}
	if w.chance(0.05) {
		change.RequestID = fmt.Sprint("request ", len(w.history.calls))
	}
	if counter || w.chance(0.05) {
		change.Kind, change.Delta = api.Write_ADD, int64(len(w.history.calls)+1)*pick[int64](w.world, 1, 1, -1)
		return change
	}
	if w.chance(0.2) {
		change.Kind = api.Write_DELETE
	} else {
		change.Value = w.uniqueValue()
	}
	if known := w.revisions[key]; len(known) > 0 && w.chance(0.3) {
		change.IfRevision = new(pick(w.world, 0, known[len(known)-1], known[len(known)-1], pick(w.world, known...)))
	}
	return change
}

func (w *workload) uniqueValue() []byte {
	return fmt.Appendf(nil, "v%d%s", len(w.history.calls), strings.Repeat(".", pick(w.world, 0, 0, 0, 0, 20, 20, 600)))
}

func (w *workload) patience() time.Duration {
	if !w.mishap(w.mix.Cancel) {
		return 0
	}
	return 1 + w.upTo(pick(w.world, 5*time.Millisecond, time.Second))
}

// call makes one write, or without a change a get.
func (w *workload) call(c *client, key string, change *router.Change, done func()) {
	record := &callRecord{client: c.name, key: key, change: change, began: w.history.moment(), at: w.now, seen: c.seen}
	w.history.calls = append(w.history.calls, record)
	call := &router.Call{Kind: router.Get, Key: key}
	if change != nil {
		call.Kind, call.Change = router.Write, *change
	}
	end := w.beginCall(record)
	c.submit(call, w.patience(), func() {
		record.ended, record.result, record.err = w.history.moment(), call.Result, call.Err
		if revision := call.Result.GetRevision(); revision != 0 {
			w.revisions[key] = append(w.revisions[key], revision)
		}
		if record.unknown() {
			w.stats[UnknownOutcomes]++
		}
		end(call.Err)
		done()
	})
}

// beginCall returns what ends the call. Calls ride out every fault, so the only errors allowed are the caller's own
// giving up, a write that outlived its retry record, and a scan that lost its pin.
func (w *workload) beginCall(call fmt.Stringer) func(error) {
	w.stats[Calls]++
	end, beganInStorm := w.begin(call), w.stormy
	return func(err error) {
		end()
		if err != nil && !errors.Is(err, errCancelled) && !errors.Is(err, router.ErrCompacted) && (!beganInStorm || !errors.Is(err, router.ErrUnknownOutcome)) {
			failf("a call failed: %v", call)
		}
	}
}
