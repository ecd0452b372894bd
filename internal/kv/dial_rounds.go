package kv

import (
	"context"
	"math/bits"
	"time"
)

const (
	// roundInterval is how often a new round of dials begins while earlier rounds are still waiting.
	roundInterval = time.Second
	// maxDoublings is how often a round's timeout may be doubled.
	maxDoublings = 4
	longestRound = roundInterval << maxDoublings
)

// roundTimeout is the time that a round gets: 16, 1, 2, 1, 4, 1, 2, 1, 8 seconds and so on. The long rounds let a slow
// path succeed. The short ones soon replace a dial that a passing fault has left hanging. About three rounds run at once.
func roundTimeout(number int) time.Duration {
	return roundInterval << min(bits.TrailingZeros(uint(number)), maxDoublings)
}

// roundOutcome is how a round has ended. A round dials all the addresses that are worth trying, once.
type roundOutcome interface {
	// final says that no other round is needed.
	final() bool
	// close releases the connection, if there is one.
	close()
}

// dialInRounds runs overlapping rounds, like hedged requests, until one has a final outcome, none is left running, or
// longestRound has passed. It returns once all the rounds have ended. Without a final outcome, it prefers the outcome of
// a round that was not cut short.
func dialInRounds[T roundOutcome](ctx context.Context, round func(context.Context) T) T {
	ctx, cancel := context.WithTimeout(ctx, longestRound)
	defer cancel()
	outcomes := make(chan T)
	started, ended := 0, 0
	start := func() {
		timeout := roundTimeout(started)
		started++
		go func() {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			outcomes <- round(ctx)
		}()
	}
	ticker := time.NewTicker(roundInterval)
	defer ticker.Stop()

	var best T
	start()
	for ended < started {
		select {
		case <-ticker.C:
			if ctx.Err() == nil {
				start()
			}
		case o := <-outcomes:
			ended++
			if ended == 1 || !best.final() && (o.final() || ctx.Err() == nil) {
				best = o
			} else {
				o.close()
			}
			if best.final() {
				cancel()
			}
		}
	}
	return best
}
