package meta

import (
	"fmt"
	"time"
)

const (
	// MaxTopSpan is how long a node remembers who has called it.
	MaxTopSpan = time.Minute
	// MaxTopDepth is the most parts of a key by which a node counts calls.
	MaxTopDepth = 3
	// MaxTopRows is the most users, addresses or prefixes that a node tells apart at a time.
	MaxTopRows = 128
)

// CheckTop refuses a span or a depth that the nodes keep no counts for. Each argument may be 0, for its default.
func CheckTop(span time.Duration, depth, limit int) error {
	switch {
	case span < 0 || span > MaxTopSpan:
		return fmt.Errorf("top cannot look back %v; the nodes remember the last %v seconds", span, MaxTopSpan.Seconds())
	case depth < 0 || depth > MaxTopDepth:
		return fmt.Errorf("there are no prefixes of depth %d; choose 1 to %d", depth, MaxTopDepth)
	case limit < 0:
		return fmt.Errorf("the limit %d is negative; give a number of rows", limit)
	}
	return nil
}
