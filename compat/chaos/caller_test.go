package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/serial"
	"github.com/shardd/shardd/router"
)

const (
	// callerRest paces the load, which leaves the processor to the faults.
	callerRest = 100 * time.Millisecond
	// patience is the longest that a caller waits. Its node may be down or cut off.
	patience = 2 * time.Second
)

// caller makes one call at a time.
type caller struct {
	*load
	name   string
	client *clientv3.Client
	random *rand.Rand
	// rows has the last that it read of each key, and header is the last that it was given.
	rows   map[string]serial.Row
	header meta.Revision
}

// callAtRandom may fail only as etcd's calls do when a member is lost, or for lack of time.
func (c *caller) callAtRandom(ctx context.Context) error {
	flow.Sleep(ctx, pick(c.random, 0, upTo(c.random, callerRest), upTo(c.random, 2*callerRest)))
	err := within(ctx, pick(c.random, patience, patience, patience, patience, upTo(c.random, 20*time.Millisecond)), func(ctx context.Context) error {
		switch draw := c.random.IntN(100); {
		case draw == 0:
			return c.compact(ctx)
		case draw < 10:
			return c.callOnLease(ctx, pick(c.random, serial.Grant, serial.Grant, serial.Grant, serial.Renew, serial.Revoke), c.drawLease())
		case draw < 40:
			return c.transact(ctx, serial.Txn{Then: []serial.Op{c.drawRead()}, At: pick(c.random, 0, 0, c.drawRevision())})
		default:
			return c.transact(ctx, c.drawTxn())
		}
	})
	if isLost(err) {
		return nil
	}
	return err
}

func isLost(err error) bool {
	code := status.Code(err)
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = known.Code()
	}
	// A node may give up on a deadline just before its caller does.
	return errors.Is(err, context.DeadlineExceeded) || code == codes.Unavailable || code == codes.DeadlineExceeded
}

// outcome is an error as the history takes it. etcd's errors do not say whether a call may have taken effect.
func outcome(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", router.ErrUnknownOutcome, err)
}

func (c *caller) drawRevision() meta.Revision {
	return max(c.header+pick[meta.Revision](c.random, -100, -10, -1, 0, 1, 10), c.start)
}

func (c *caller) drawLease() meta.LeaseID {
	return c.firstLease + meta.LeaseID(c.random.IntN(leaseCount))
}

func (c *caller) drawRange(longest int) meta.Range {
	first := c.random.IntN(len(c.Keys))
	return meta.Range{Start: c.Keys[first], End: c.Keys[min(first+c.random.IntN(longest), len(c.Keys)-1)] + "\x00"}
}

func (c *caller) drawRead() serial.Op {
	return serial.Op{Kind: serial.Read, Keys: c.drawRange(pick(c.random, 1, len(c.Keys))), Limit: pick[int64](c.random, 0, 0, 2)}
}

func (c *caller) put(key string, lease meta.LeaseID) serial.Op {
	return serial.Op{Kind: serial.Put, Keys: meta.Only(key), Value: fmt.Sprint("v", c.unique.Add(1)), Lease: lease}
}

func (c *caller) drawTxn() (txn serial.Txn) {
	lease := pick(c.random, 0, c.drawLease())
	txn.Then = c.drawBranch(lease)
	for range pick(c.random, 0, 1, 1, 2) {
		key := pick(c.random, txn.Then[0].Keys.Start, pick(c.random, c.Keys...))
		row, field := c.rows[key], pick(c.random, serial.Value, serial.Modified, serial.Created, serial.Version, serial.Lease)
		txn.If = append(txn.If, serial.Compare{Key: key, Field: field, Is: api.Condition_Comparison(c.random.IntN(4)), Value: row.Value, Number: row.Number(field)})
		txn.Else = pick(c.random, nil, c.drawBranch(lease))
	}
	return txn
}

// drawBranch leaves out a write to a key that it has written already, which etcd would refuse.
func (c *caller) drawBranch(lease meta.LeaseID) (ops []serial.Op) {
	for range pick(c.random, 1, 1, 2, 5) {
		op := c.put(pick(c.random, c.Keys...), lease)
		op = pick(c.random, op, op, op, op, c.drawRead(), serial.Op{Kind: serial.Delete, Keys: c.drawRange(pick(c.random, 1, 10))})
		clashes := func(other serial.Op) bool { return other.Kind != serial.Read && other.Keys.Overlaps(op.Keys) }
		if op.Kind == serial.Read || !slices.ContainsFunc(ops, clashes) {
			ops = append(ops, op)
		}
	}
	return ops
}

func (c *caller) transact(ctx context.Context, txn serial.Txn) error {
	end := c.history.Txn(c.name, txn)
	answer, err := send(ctx, c.client, txn)
	end(answer, outcome(err))
	c.header = cmp.Or(answer.Header, c.header)
	for _, page := range answer.Pages {
		for _, row := range page.Rows {
			c.rows[row.Key] = row
		}
	}
	return err
}

func (c *caller) compact(ctx context.Context) error {
	revision := c.drawRevision()
	end := c.history.Compact(c.name, revision)
	_, err := c.client.Compact(ctx, int64(revision))
	if refusalOf(err) != "" {
		end(err)
		return nil
	}
	end(outcome(err))
	return err
}

// callOnLease makes plain calls, since the client's own choose the id of a grant and repeat a call that is lost.
func (c *caller) callOnLease(ctx context.Context, kind serial.LeaseKind, id meta.LeaseID) (err error) {
	seconds, leases := 2+int64(id)%3, pb.NewLeaseClient(c.client.ActiveConnection())
	end := c.history.Lease(c.name, serial.LeaseOp{Kind: kind, ID: id, TTL: time.Duration(seconds) * time.Second})
	switch kind {
	case serial.Grant:
		_, err = leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: int64(id), TTL: seconds})
	case serial.Renew:
		_, err = c.client.KeepAliveOnce(ctx, clientv3.LeaseID(id))
	case serial.Revoke:
		_, err = leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: int64(id)})
	}
	switch err = clientv3.ContextError(ctx, err); {
	case errors.Is(err, rpctypes.ErrLeaseExist):
		end(true, nil)
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		end(false, nil)
	default:
		end(kind != serial.Grant, outcome(err))
		return err
	}
	return nil
}
