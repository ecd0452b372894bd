package workload

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// caller is one goroutine's state. Only succeeded may be read while it runs.
type caller struct {
	index  int
	store  Store
	data   Dataset
	random *rand.ChaCha8
	value  []byte

	start time.Time
	// elapsed is when the last call ended, and so when the next began.
	elapsed    time.Duration
	latencies  *hdrhistogram.Histogram
	longest    time.Duration
	succeeded  atomic.Int64
	errors     int64
	firstError error
	failedAt   time.Duration
}

func newCaller(index int, store Store, data Dataset) *caller {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], rand.Uint64())
	return &caller{
		index:     index,
		store:     store,
		data:      data,
		random:    rand.NewChaCha8(seed),
		value:     make([]byte, data.ValueBytes),
		latencies: newHistogram(),
	}
}

func (c *caller) call(ctx context.Context, w *Workload) error {
	switch kind := w.Kind; {
	case kind == Transfer:
		return c.transfer(ctx, max(w.Apart, 1))
	case kind == Scan:
		rows := min(ScanRows, c.data.Keys)
		first := c.draw(c.data.Keys - rows + 1)
		return c.data.scan(ctx, c.store, first, first+rows, 1, func([]byte) {})
	case kind == Put, kind == Mixed && c.draw(2) == 0:
		return c.put(ctx, c.draw(c.data.Keys))
	default:
		return c.get(ctx, c.draw(c.data.Keys))
	}
}

func (c *caller) draw(below int) int { return int(c.random.Uint64() % uint64(below)) }

func (c *caller) put(ctx context.Context, number int) error {
	fill(c.value, number, c.random)
	return c.store.Put(ctx, c.data.Key(number), c.value)
}

func (c *caller) get(ctx context.Context, number int) error {
	value, err := c.store.Get(ctx, c.data.Key(number))
	if err != nil {
		return err
	}
	return c.data.Check(number, value)
}

// record notes the end of a call.
func (c *caller) record(err error) {
	began := c.elapsed
	c.elapsed = time.Since(c.start)
	took := c.elapsed - began
	c.longest = max(c.longest, took)
	if err != nil {
		if c.errors++; c.errors == 1 {
			c.firstError, c.failedAt = err, c.elapsed
		}
		return
	}
	_ = c.latencies.RecordValue(min(took, histogramLimit).Microseconds()) // fails only past the limit
	c.succeeded.Add(1)
}
