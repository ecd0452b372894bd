package workload

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const watchInterval = 100 * time.Millisecond

var errStalled = errors.New("no call succeeded")

// Result is what the callers saw.
type Result struct {
	// Calls counts those that succeeded.
	Calls   int64
	Elapsed time.Duration
	// Median and P99 are of the successful calls, to within 1%.
	Median, P99 time.Duration
	// LongestPause is the most that any caller waited for one call, successful or not.
	LongestPause time.Duration
	// Errors counts failed calls and reads of wrong data.
	Errors     int64
	FirstError error
	// Inserted is how many keys after the dataset's last may have been written.
	Inserted int
}

// Rate is the successful calls in a second.
func (r Result) Rate() float64 { return float64(r.Calls) / r.Elapsed.Seconds() }

// drive runs work on count callers at once.
func (w Workload) drive(ctx context.Context, store Store, count int, work func(context.Context, *caller)) Result {
	callers, shared := make([]*caller, count), newLatencies()
	for i := range callers {
		callers[i] = newCaller(i, store, w.Data, shared)
	}
	ctx, stop := context.WithCancelCause(ctx)
	var watching, working sync.WaitGroup
	watching.Go(func() { stop(w.watch(ctx, callers)) })
	start := time.Now()
	for _, c := range callers {
		working.Go(func() {
			// Waiting on a channel takes its lock, so each caller gets a Done channel of its own.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			c.start = start
			c.elapsed = time.Since(start)
			work(ctx, c)
		})
	}
	working.Wait()
	elapsed := time.Since(start)
	stop(nil)
	watching.Wait()
	result := summarise(callers, shared, elapsed)
	if result.FirstError != nil && errors.Is(context.Cause(ctx), errStalled) {
		result.FirstError = fmt.Errorf("%w for %v: %w", errStalled, w.Timeout, result.FirstError)
	}
	return result
}

// watch reports progress until ctx ends or no call has succeeded for Timeout. It stands in for a deadline on every call.
func (w Workload) watch(ctx context.Context, callers []*caller) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	seen, seenAt := int64(0), time.Now()
	for time.Since(seenAt) < w.Timeout {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		if calls := succeeded(callers); calls > seen {
			seen, seenAt = calls, time.Now()
		}
		if w.Progress != nil {
			w.Progress(seen)
		}
	}
	return errStalled
}

func succeeded(callers []*caller) (calls int64) {
	for _, c := range callers {
		calls += c.succeeded.Load()
	}
	return calls
}

func summarise(callers []*caller, shared *latencies, elapsed time.Duration) Result {
	result := Result{Calls: succeeded(callers), Elapsed: elapsed}
	failedAt := elapsed
	for _, c := range callers {
		shared.add(c.samples)
		result.LongestPause = max(result.LongestPause, c.longest)
		result.Errors += c.errors
		if c.errors > 0 && c.failedAt <= failedAt {
			result.FirstError = c.firstError
			failedAt = c.failedAt
		}
	}
	result.Median = shared.percentile(50)
	result.P99 = shared.percentile(99)
	return result
}
