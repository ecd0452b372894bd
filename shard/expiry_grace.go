package shard

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// A grace is the time after an outage that holders have to renew their keys.

const (
	// minGrace is the grace that a key may get though its time to live is shorter. No other gets more than its time to live.
	minGrace = 2 * time.Second
	// MaxGrace is the longest grace.
	MaxGrace = 10 * time.Second
	// GraceFactor times an outage's length is its grace. Were each to get the longest, a hiccup every few seconds would
	// keep every key for ever.
	GraceFactor = 2
	// LongOutage is one that gets the longest grace.
	LongOutage = MaxGrace / GraceFactor
	// maxOutages is how many a shard tells apart.
	maxOutages = 4
	// slowLock is how long a transaction may keep a key from being renewed before that counts as an outage.
	slowLock = 500 * time.Millisecond
)

// Outage is a time in which a shard could not have acknowledged a renewal. The zero value is none.
type Outage struct {
	Ended  meta.Time
	Length time.Duration
}

func outageFrom(p *wire.Outage) Outage {
	return Outage{Ended: meta.Time(p.GetEnded()), Length: micros(p.GetLength())}
}

func (o Outage) proto() *wire.Outage {
	if o == (Outage{}) {
		return nil
	}
	return &wire.Outage{Ended: int64(o.Ended), Length: o.Length.Microseconds()}
}

// graceEnd is when the grace of a key with a long time to live is over.
func (o Outage) graceEnd() meta.Time { return o.Ended.Add(GraceFactor * min(o.Length, LongOutage)) }

// graceEndFor is when a key's grace is over, which is sooner for a short time to live.
func (o Outage) graceEndFor(v store.Version) meta.Time {
	return min(o.graceEnd(), o.Ended.Add(max(v.TTL, minGrace)))
}

// Join is one outage that spares every key that either does.
func (o Outage) Join(other Outage) Outage {
	ended := max(o.Ended, other.Ended)
	return Outage{Ended: ended, Length: max(o.graceEnd(), other.graceEnd()).Sub(ended)/GraceFactor + time.Microsecond}
}

// spares reports whether a key's holder has had too little time since the outage to renew it.
func (o Outage) spares(v store.Version, now meta.Time) bool {
	return v.Renewed() < o.Ended && now < o.graceEndFor(v)
}

// outages lists a shard's recent outages, in the order in which they ended.
type outages []Outage

// with gives a new list that has one more outage. If there are too many, it joins the two oldest.
func (os outages) with(added Outage) outages {
	// A length is stored in microseconds, and a replica that has stored it must be equal to one that has not.
	added.Length = added.Length.Truncate(time.Microsecond)
	all := append(slices.Clone(os), added)
	slices.SortStableFunc(all, func(a, b Outage) int { return cmp.Compare(a.Ended, b.Ended) })
	if len(all) > maxOutages {
		return all[2:].with(all[0].Join(all[1]))
	}
	return all
}

// postponed returns the outages as having ended later by a step of the time, but no later than now.
func (os outages) postponed(step time.Duration, now meta.Time) outages {
	later := slices.Clone(os)
	for i, o := range os {
		later[i].Ended = max(o.Ended, min(o.Ended.Add(step), now))
	}
	return later
}

// lastingPast leaves out the outages whose grace is over. It allows for the next leader's clock being a little behind.
func (os outages) lastingPast(now meta.Time) outages {
	over := func(o Outage) bool { return o.graceEnd().Add(FallTolerance) < now }
	if !slices.ContainsFunc(os, over) {
		return os
	}
	return slices.DeleteFunc(slices.Clone(os), over)
}

func (os outages) spare(v store.Version, now meta.Time) bool {
	return slices.ContainsFunc(os, func(o Outage) bool { return o.spares(v, now) })
}

// longGraceEnd is when a key's grace would be over after a long outage that ended now.
func (m *Machine) longGraceEnd(v store.Version) meta.Time {
	return Outage{Ended: m.now().time, Length: LongOutage}.graceEndFor(v)
}

// graceAfterLock gives a grace to the keys that a lock, just released, has kept from being renewed for long. It moves
// their own expiries, since a grace for the whole shard would let a series of slow transactions keep all its keys for ever.
func (m *Machine) graceAfterLock(lock *wire.Lock) {
	now := m.now().time
	outage := Outage{Ended: now, Length: now.Sub(momentFrom(lock.Revision, lock.Time).time)}
	if !m.state.hasStamps() || lock.Reservation || outage.Length < slowLock {
		return
	}
	seen := map[string]bool{} // A transaction may name one large value many thousand times.
	spare := func(key []byte) {
		if seen[string(key)] {
			return
		}
		seen[string(key)] = true
		if v, _ := m.data.Newest(key, nil); v.Expires != 0 && v.Expires < outage.graceEndFor(v) {
			m.rewrite(v.WithExpiry(outage.graceEndFor(v), v.Renewed()))
		}
	}
	for _, op := range slices.Concat(lock.Part.Then, lock.Part.Otherwise) {
		spare(op.Key)
	}
	for _, condition := range lock.Part.Conditions {
		if blocksRenewal(condition) {
			spare(condition.Key)
		}
	}
	for _, d := range lock.Part.RangeDeletions {
		var expiring [][]byte
		for key := range m.data.LiveKeys(meta.RangeFrom(d.Span), 0) {
			if v, _ := m.data.Newest(key, nil); v.Expires != 0 {
				expiring = append(expiring, slices.Clone(key))
			}
		}
		for _, key := range expiring {
			spare(key)
		}
	}
}

// blocksRenewal reports whether a prepared transaction with this condition keeps the key from being renewed.
func blocksRenewal(c *api.Condition) bool { return c.Expires != 0 }
