package rpc

import (
	"context"
	"time"
)

// maxLead is the most by which a node gives up on a call ahead of the call's deadline, so that the caller learns why.
const maxLead = 100 * time.Millisecond

// CallTimeout is how long a node may wait on behalf of a call: nearly until the call's deadline, or for fallback if the call
// has none.
func CallTimeout(ctx context.Context, fallback time.Duration) time.Duration {
	deadline, set := ctx.Deadline()
	if !set {
		return fallback
	}
	left := time.Until(deadline)
	return left - min(left/10, maxLead)
}

// WithTimeoutAtMost gives a context that ends after limit, or shortly before the call's deadline if that comes first.
func WithTimeoutAtMost(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(limit, CallTimeout(ctx, limit)))
}
