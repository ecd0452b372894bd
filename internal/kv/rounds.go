package kv

import (
	"context"
	"math/bits"
	"time"
)

const (
	// roundInterval is how often a new round of attempts begins while earlier ones are still waiting.
	roundInterval = time.Second
	// maxDoublings makes longestRound.
	maxDoublings = 4
	longestRound = roundInterval << maxDoublings
)

// roundTimeout is the time that a round gets: 16, 1, 2, 1, 4, 1, 2, 1, 8 seconds and so on. The long rounds let a slow
// path succeed. The short ones soon replace an attempt that a passing fault has left hanging. About three run at once.
func roundTimeout(number int) time.Duration {
	return roundInterval << min(bits.TrailingZeros(uint(number)), maxDoublings)
}

// outcome is how a round of attempts to connect has ended.
type outcome interface {
	// final says that no other round is needed.
	final() bool
	// close releases the connection, if there is one.
	close()
}

// inRounds runs overlapping rounds until one has a final outcome, none is left running, or longestRound has passed.
// It returns once all have ended. Without a final outcome it prefers one from a round that was not cut short.
func inRounds[T outcome](ctx context.Context, round func(context.Context) T) T {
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
	for start(); ended < started; {
		select {
		case <-ticker.C:
			if ctx.Err() == nil {
				start()
			}
		case o := <-outcomes:
			if ended++; ended == 1 || !best.final() && (o.final() || ctx.Err() == nil) {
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
