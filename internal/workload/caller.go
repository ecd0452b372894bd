package workload

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// caller is one goroutine's state. Only succeeded may be read while it runs.
type caller struct {
	index  int
	store  Store
	data   Dataset
	random *rand.ChaCha8
	value  []byte
	// turns counts its sequential keys.
	turns int
	// inserting, unless 0, is the number of a new key that it has yet to write.
	inserting int

	start time.Time
	// elapsed is when the last call ended, and so when the next began.
	elapsed   time.Duration
	latencies *latencies
	// samples have yet to be added to latencies.
	samples    []time.Duration
	longest    time.Duration
	succeeded  atomic.Int64
	errors     int64
	firstError error
	failedAt   time.Duration
}

func newCaller(index int, store Store, data Dataset, shared *latencies) *caller {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], rand.Uint64())
	return &caller{
		index:     index,
		store:     store,
		data:      data,
		random:    rand.NewChaCha8(seed),
		value:     make([]byte, data.ValueBytes),
		latencies: shared,
		samples:   make([]time.Duration, 0, samplesPerAdd),
	}
}

func (c *caller) call(ctx context.Context, p *plan) error {
	op := p.usual
	if p.otherPercent > 0 && c.draw(100) < p.otherPercent {
		op = p.other
	}
	if op == opInsert {
		return c.insert(ctx, p.inserts)
	}
	switch number := c.choose(p); op {
	case opTransfer:
		return c.transfer(ctx, number, p.apart)
	case opScan:
		return c.scan(ctx, number, ScanRows, p.inserts.present())
	case opShortScan:
		return c.scan(ctx, number, 1+c.draw(ScanRows), p.inserts.present())
	case opReadModifyWrite:
		if err := c.get(ctx, number); err != nil {
			return err
		}
		return c.put(ctx, number)
	case opPut:
		return c.put(ctx, number)
	default:
		return c.get(ctx, number)
	}
}

// scan starts earlier where too few rows follow.
func (c *caller) scan(ctx context.Context, first, rows, present int) error {
	end := min(first+rows, present)
	return c.data.scan(ctx, c.store, max(end-rows, 0), end, 1, func([]byte) {})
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
		c.errors++
		if c.errors == 1 {
			c.firstError = err
			c.failedAt = c.elapsed
		}
		return
	}
	c.samples = append(c.samples, took)
	if len(c.samples) == samplesPerAdd {
		c.latencies.add(c.samples)
		c.samples = c.samples[:0]
	}
	c.succeeded.Add(1)
}
