package kv

import (
	"bytes"
	"context"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Change is what a write does to its key. Write copies the value.
type Change = router.Change

// Get is a linearizable read of a key. An absent key is ErrNotFound.
func (c *Conn) Get(ctx context.Context, key string) (*api.Result, error) {
	return c.get(ctx, router.GetOp{Key: key})
}

// GetSystem is Get in the system shard.
func (c *Conn) GetSystem(ctx context.Context, key string) (*api.Result, error) {
	return c.get(ctx, router.GetOp{Key: key, System: true})
}

func (c *Conn) get(ctx context.Context, op router.GetOp) (*api.Result, error) {
	if err := CheckKey(op.Key); err != nil {
		return nil, &keyError{"get", op.Key, err}
	}
	result, err := c.calls.get(ctx, op)
	return result, errorOnKey("get", op.Key, result, err)
}

// Write changes a key at most once. Any outcome but OK is an error, which comes with the result.
func (c *Conn) Write(ctx context.Context, key string, change Change) (*api.Result, error) {
	return c.write(ctx, router.WriteOp{Key: key, Change: change}, 0)
}

// WriteAbove is Write at a revision above one that the caller has observed.
func (c *Conn) WriteAbove(ctx context.Context, key string, change Change, observed meta.Revision) (*api.Result, error) {
	return c.write(ctx, router.WriteOp{Key: key, Change: change}, observed)
}

// WriteSystem is Write in the system shard.
func (c *Conn) WriteSystem(ctx context.Context, key string, change Change) (*api.Result, error) {
	return c.write(ctx, router.WriteOp{Key: key, Change: change, System: true}, 0)
}

// RecoveryStep makes one of an unsafe recovery's own writes in a key's shard. Any definite outcome is a result, not an error.
func (c *Conn) RecoveryStep(ctx context.Context, key string, change Change) (*api.Result, error) {
	return c.calls.write(ctx, router.WriteOp{Key: key, Change: change})
}

// verbs names each kind of write in errors.
var verbs = [...]string{
	api.Write_PUT: "put", api.Write_DELETE: "delete", api.Write_ADD: "add to",
	api.Write_RENEW: "renew", api.Write_TRANSACT: "commit at",
}

func (c *Conn) write(ctx context.Context, op router.WriteOp, observed meta.Revision) (*api.Result, error) {
	verb := verbs[op.Change.Kind]
	err := checkWrite(&op)
	// A renewal gets no revision, so it need not wait for observed ones. Nor should it use up the one report of a false
	// observed revision: a lock renews in the background, where nobody would see the error.
	if err == nil && op.Change.Kind != api.Write_RENEW {
		err = c.observer.beforeWrite(ctx, op.Key, observed)
	}
	if err != nil {
		return nil, &keyError{verb, op.Key, err}
	}
	// The value is copied because a frame may still be on its way out when a cancelled call returns.
	op.Change.Value = bytes.Clone(op.Change.Value)
	result, err := c.calls.write(ctx, op)
	return result, errorOnKey(verb, op.Key, result, err)
}

func checkWrite(op *router.WriteOp) error {
	if err := CheckKey(op.Key); err != nil {
		return err
	}
	if revision := op.Change.IfRevision; revision != nil && *revision < 0 {
		return fmt.Errorf("%w: revision %d is negative; 0 means absent", ErrInvalid, *revision)
	}
	return meta.CheckValue(len(op.Change.Value))
}

// errorOnKey returns the error of a call on one key, which is err or else that of the result's outcome, or nil.
func errorOnKey(verb, key string, result *api.Result, err error) error {
	if err == nil {
		err = outcomeError(result)
	}
	if err != nil {
		return &keyError{verb, key, err}
	}
	return nil
}
