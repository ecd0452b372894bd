package activity

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const (
	slotLength = 2 * time.Second
	// slotCount covers the longest span that can be asked for, and the slot that is being filled.
	slotCount = int64(meta.MaxTopSpan/slotLength) + 1
	// samplesPerStride is how many keys a slot takes before it halves the share that it samples.
	samplesPerStride = 512
)

// Usage is what some calls have cost.
type Usage struct {
	Calls, BytesIn, BytesOut int64
	// Wait is the sum of the calls' times from arrival to answer.
	Wait time.Duration
}

// Add adds other to u.
func (u *Usage) Add(other Usage) {
	u.Calls += other.Calls
	u.BytesIn += other.BytesIn
	u.BytesOut += other.BytesOut
	u.Wait += other.Wait
}

// Times is the cost of n such calls.
func (u Usage) Times(n int64) Usage {
	return Usage{Calls: n * u.Calls, BytesIn: n * u.BytesIn, BytesOut: n * u.BytesOut, Wait: time.Duration(n) * u.Wait}
}

// Meter counts a node's calls by caller and by key prefix. Its memory has a fixed bound, however many of those there are.
type Meter struct {
	// origin is when slot 0 began. It is a multiple of slotLength on the wall clock, so that all nodes' slots begin together.
	origin time.Time
	// stride says that one key in so many is sampled now. It is a power of two.
	stride atomic.Int64

	mu sync.Mutex
	// slots is a ring, in which a slot's place is its number modulo slotCount.
	slots [slotCount]slot
}

// slot has the calls that were answered in one slotLength.
type slot struct {
	number                    int64
	users, hosts, connections table
	// prefixes has a table for each depth, from 1.
	prefixes [meta.MaxTopDepth]table
	samples  int64
}

// NewMeter makes a Meter that has counted nothing.
func NewMeter() *Meter {
	now := time.Now()
	m := &Meter{origin: now.Add(-now.Sub(now.Truncate(slotLength)))}
	m.stride.Store(1)
	return m
}

// Count adds to what a caller has cost. A front end that has batches calls it once for each.
func (m *Meter) Count(caller Caller, usage Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.current()
	s.users.add(caller.User, usage)
	s.hosts.add(caller.host(), usage)
	s.connections.add(caller.Address, usage)
}

// Sample draws whether a call is to be passed to CountKey. It gives how many calls this one then stands for, and otherwise 0.
//
// A slot's first calls are all taken, and the later ones ever more rarely. So a light load is counted exactly, and the
// work for a heavy one grows only with its logarithm.
func (m *Meter) Sample() (weight int64) {
	stride := m.stride.Load()
	if rand.Int64()&(stride-1) != 0 {
		return 0
	}
	return stride
}

// CountKey adds to what the prefixes of a sampled key have cost. The caller has multiplied usage by the sample's weight.
func (m *Meter) CountKey(key []byte, usage Usage) {
	head := string(key[:min(len(key), maxNameBytes)])
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.current()
	for i := range s.prefixes {
		s.prefixes[i].add(prefixOf(head, i+1), usage)
	}
	s.samples++
	m.stride.Store(1 << (s.samples / samplesPerStride))
}

// current gives the slot that is being filled, and begins it if need be.
func (m *Meter) current() *slot {
	number := int64(time.Since(m.origin) / slotLength)
	s := &m.slots[number%slotCount]
	if s.number != number {
		*s = slot{number: number}
		m.stride.Store(1)
	}
	return s
}
