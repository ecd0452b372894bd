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
)

// CheckTop refuses a span or a depth that the nodes keep no counts for. Either may be 0, for its default.
func CheckTop(span time.Duration, depth int) error {
	switch {
	case span < 0 || span > MaxTopSpan:
		return fmt.Errorf("top cannot look back %v; the nodes remember the last %v seconds", span, MaxTopSpan.Seconds())
	case depth < 0 || depth > MaxTopDepth:
		return fmt.Errorf("there are no prefixes of depth %d; choose 1 to %d", depth, MaxTopDepth)
	}
	return nil
}
