package kv

import (
	"context"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/router"
)

// RecoveryStep makes one of a recovery's own writes in a key's shard. Any definite outcome is a result and no error.
func (c *Conn) RecoveryStep(ctx context.Context, key string, change Change) (*api.Result, error) {
	return c.do(ctx, &router.Call{Kind: router.Write, Key: key, Change: change})
}
