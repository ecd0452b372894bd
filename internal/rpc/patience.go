package rpc

import (
	"context"
	"time"
)

// maxLead is the most by which a node gives up on a call before its deadline, so that the caller learns why.
const maxLead = 100 * time.Millisecond

// Patience is how long a node may wait on behalf of a call: nearly until its deadline, or if it has none, for fallback.
func Patience(ctx context.Context, fallback time.Duration) time.Duration {
	deadline, set := ctx.Deadline()
	if !set {
		return fallback
	}
	left := time.Until(deadline)
	return left - min(left/10, maxLead)
}
