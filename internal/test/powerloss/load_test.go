package powerloss

import (
	"bytes"
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Shards are split and merged at boundaries. Every writer has keys on both sides of each.
var boundaries = []string{"b", "c", "d"}

// valueSizes lie on both sides of value separation and of a disk's block.
var valueSizes = []int{20, 20, 300, 1500, 6000}

var errMisread = errors.New("an acknowledged write is lost or changed")

// writer has its keys to itself and one write in flight, which the router resends until it has a definite answer.
// So it knows exactly what each key holds. Its counters also show a write that was lost, or doubled, and then overwritten.
type writer struct {
	client *caller
	name   int
	holds  map[string][]byte
	acked  int
}

func newWriters(c *cluster) (writers []*writer) {
	for name := range 4 {
		writers = append(writers, &writer{client: c.client, name: name, holds: map[string][]byte{}})
	}
	return writers
}

func (w *writer) key(kind string, choices int) string {
	return fmt.Sprintf("%c/%d/%s%d", 'a'+rand.IntN(len(boundaries)+1), w.name, kind, rand.IntN(choices))
}

func randomValue(size int) []byte {
	value := make([]byte, size)
	_, _ = crand.Read(value)
	return value
}

func (w *writer) write(ctx context.Context) error {
	put := &api.Write{Key: []byte(w.key("value", 6)), Value: randomValue(valueSizes[rand.IntN(len(valueSizes))])}
	add := func() *api.Write { return &api.Write{Kind: api.Write_ADD, Key: []byte(w.key("count", 1)), Delta: 1} }
	switch rand.IntN(8) {
	case 0:
		return w.commit(ctx, &api.Write{Kind: api.Write_DELETE, Key: put.Key})
	case 1, 2:
		return w.commit(ctx, add())
	case 3, 4:
		return w.commit(ctx, put, add(), add())
	default:
		return w.commit(ctx, put)
	}
}

// commit makes one write, or a transaction of several.
func (w *writer) commit(ctx context.Context, ops ...*api.Write) error {
	write := &router.WriteOp{Key: string(ops[0].Key), Change: router.Change{Kind: ops[0].Kind, Value: ops[0].Value, Delta: ops[0].Delta}}
	if len(ops) > 1 {
		transaction := &api.Transaction{Then: ops}
		meta.SortTransaction(transaction)
		write.Key = string(meta.PrimaryKey(transaction))
		write.Change = router.Change{Kind: api.Write_TRANSACT, Transaction: transaction}
	}
	result, err := w.client.do(ctx, &router.Call{Op: write})
	if err != nil || result.Outcome != api.Outcome_OK && result.Outcome != api.Outcome_NOT_FOUND {
		return errors.Join(fmt.Errorf("writing %s gave {%v}", write.Key, result), err)
	}
	for _, op := range ops {
		value := op.Value
		if op.Kind == api.Write_ADD {
			count, _ := strconv.ParseInt(string(w.holds[string(op.Key)]), 10, 64)
			value = strconv.AppendInt(nil, count+op.Delta, 10)
		}
		w.holds[string(op.Key)] = value
	}
	w.acked++
	return nil
}

func (c *cluster) put(key string, value []byte) {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), timeout)
	defer cancel()
	if err := c.writers[0].commit(ctx, &api.Write{Key: []byte(key), Value: value}); err != nil {
		c.Fatal(err)
	}
}

// readBack prefers to report a wrong answer over a missing one.
func (c *cluster) readBack(ctx context.Context) error {
	var reads, answers errgroup.Group
	for _, w := range c.writers {
		for key, want := range w.holds {
			answers.Go(func() error {
				got, err := c.client.do(ctx, &router.Call{Op: &router.GetOp{Key: key}})
				if err == nil && !bytes.Equal(got.Value, want) {
					reads.Go(func() error { return fmt.Errorf("%w: %s holds %.20q, not %.20q", errMisread, key, got.Value, want) })
				}
				return err
			})
		}
	}
	unanswered := answers.Wait()
	return errors.Join(reads.Wait(), unanswered)
}

// load is writers, and an operator who splits and merges.
type load struct {
	cluster *cluster
	// easing lets each finish its call and start no other.
	easing  atomic.Bool
	running *errgroup.Group
	cancel  context.CancelFunc
}

func (c *cluster) startLoad() *load {
	ctx, cancel := context.WithTimeout(c.Context(), timeout)
	l := &load{cluster: c, running: &errgroup.Group{}, cancel: cancel}
	for _, w := range c.writers {
		l.running.Go(func() (err error) {
			for err == nil && !l.easing.Load() {
				err = w.write(ctx)
			}
			return err
		})
	}
	l.running.Go(func() error {
		for flow.Sleep(ctx, rand.N(20*time.Millisecond)) && !l.easing.Load() {
			// A cut may abort a merge, which is no fault.
			key := boundaries[rand.IntN(len(boundaries))]
			op := []router.Op{&router.SplitOp{Keys: []string{key}}, &router.MergeOp{Key: key}}[rand.IntN(2)]
			if _, err := c.client.do(ctx, &router.Call{Op: op}); err == nil {
				c.splitsAndMerges++
			}
		}
		return ctx.Err()
	})
	return l
}

// finish needs a majority that serves.
func (l *load) finish() {
	l.cluster.Helper()
	defer l.cancel()
	l.easing.Store(true)
	if err := l.running.Wait(); err != nil {
		l.cluster.mustRun(l.cluster.machines...)
		l.cluster.Fatal(err)
	}
}
