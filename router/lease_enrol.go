package router

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// exactEnrolments is how many of a lease's keys a router enrols one by one, before it enrols whole shards. So the
	// revocation of a lock's lease holds up no other key, and a lease with very many keys takes few enrolments.
	exactEnrolments = 4
	// maxCachedRanges is how many enrolments of one lease a router remembers.
	maxCachedRanges = 256
	// enrolmentLife is how long a router relies on an enrolment. Only an unsafe recovery needs that bounded, since it may lose
	// a record's last ranges or a shard's fence.
	enrolmentLife = time.Minute
	// generationBytes is half of the cache, in which each enrolment takes its bounds and enrolmentOverhead.
	generationBytes   = 8 << 20
	enrolmentOverhead = 128
)

// EnrolLeaseOp readies a lease for a put of a key. It is answered from the router's memory if it can be, so a lease that it
// finds may have ended. The put's outcome is then LEASE_UNCHECKED, after which the caller calls Dispatcher.ForgetLease and
// enrols again.
type EnrolLeaseOp struct {
	inSystemShard
	ID  meta.LeaseID
	Key string
	// Checked is for the put's LeaseChecked. It is 0 if there is no such lease.
	Checked meta.Revision

	// asker is set while the call waits for the enrolment of another.
	asker *leaseCall
}

func (op *EnrolLeaseOp) start(c *leaseCall) {
	known := c.cache.find(op.ID)
	if i := slices.IndexFunc(known, func(e enrolment) bool { return c.clock.now < e.until && e.keys.Contains(op.Key) }); i >= 0 {
		op.Checked = known[i].checked
		c.succeed()
		return
	}
	for _, other := range c.cache.pending[op.ID] {
		if other.keys.Contains(op.Key) {
			op.asker = c
			other.waiting.pushBack(c.call)
			return
		}
	}
	op.send(c)
}

// send has a range with the key added to the record.
func (op *EnrolLeaseOp) send(c *leaseCall) {
	sent := c.cache.begin(op.ID, c.cache.rangeFor(op.ID, op.Key, c.routes))
	write := recordWrite(op.ID, Change{Kind: api.Write_LEASE_ENROL, Value: meta.Lease{Ranges: []meta.Range{sent.keys}}.Value()})
	c.step(write, func(sub *Call) {
		op.Checked = 0
		if sub.Err == nil && write.Result.Outcome == api.Outcome_OK {
			op.Checked = meta.Revision(write.Result.Revision)
			c.cache.add(op.ID, enrolment{keys: sent.keys, checked: op.Checked, until: c.clock.now + enrolmentLife})
		} else if sub.Err == nil {
			c.cache.drop(op.ID)
		}
		c.cache.end(op.ID, sent)
		sent.release(op.Checked)
		if sub.Err != nil {
			c.abandon(sub.Err)
		} else {
			c.succeedAfter(op.ID, write.Result)
		}
	})
}

// pendingEnrolment is one that has been sent, with the calls that wait for it in place of sending their own.
type pendingEnrolment struct {
	keys    meta.Range
	waiting queue
}

// release passes a success on to the calls that wait. After anything else each asks for itself, since the lease may have
// been granted between that answer and the call.
func (p *pendingEnrolment) release(checked meta.Revision) {
	for !p.waiting.empty() {
		op := p.waiting.remove(p.waiting.first).Op.(*EnrolLeaseOp)
		c := op.asker
		op.asker, op.Checked = nil, checked
		if checked != 0 {
			c.succeed()
		} else {
			op.send(c)
		}
	}
}

// enrolment is a range that was in a lease's open record at a revision of the system shard.
type enrolment struct {
	keys    meta.Range
	checked meta.Revision
	// until is when the range must be enrolled again. It is 0 once a shard has refused a put with the lease.
	until time.Duration
}

// enrolmentCache remembers the enrolments of the leases that were last used. When the young generation is full, it takes the
// place of the old one. So the cache is bounded without an order of its entries.
type enrolmentCache struct {
	young, old map[meta.LeaseID][]enrolment
	// added is the bytes that have gone into the young generation.
	added   int
	pending map[meta.LeaseID][]*pendingEnrolment
	// retired is the most members that the router has heard to be retired.
	retired int
}

// hearRetired empties the cache when more members are retired. An unsafe recovery may have done that, and lost enrolments.
func (c *enrolmentCache) hearRetired(count int) {
	if count > c.retired {
		c.retired, c.young, c.old = count, nil, nil
	}
}

// find returns a lease's enrolments, and keeps them for another generation.
func (c *enrolmentCache) find(id meta.LeaseID) []enrolment {
	known, aged := c.old[id]
	if !aged {
		return c.young[id]
	}
	c.store(id, known, known...)
	return known
}

// store puts a lease's enrolments in the young generation, to which some of them are new.
func (c *enrolmentCache) store(id meta.LeaseID, all []enrolment, added ...enrolment) {
	for _, e := range added {
		c.added += len(e.keys.Start) + len(e.keys.End) + enrolmentOverhead
	}
	if c.young == nil || c.added > generationBytes {
		c.old, c.young, c.added = c.young, map[meta.LeaseID][]enrolment{}, 0
	}
	delete(c.old, id)
	c.young[id] = all
}

func (c *enrolmentCache) add(id meta.LeaseID, added enrolment) {
	known := slices.DeleteFunc(c.find(id), func(e enrolment) bool { return e.keys == added.keys })
	if len(known) == maxCachedRanges {
		known = slices.Delete(known, 0, 1)
	}
	c.store(id, append(known, added), added)
}

// doubt has each of a lease's ranges enrolled again before it is next used.
func (c *enrolmentCache) doubt(id meta.LeaseID) {
	known := c.find(id)
	for i := range known {
		known[i].until = 0
	}
}

func (c *enrolmentCache) drop(id meta.LeaseID) {
	delete(c.young, id)
	delete(c.old, id)
}

// rangeFor picks the range to enrol for a key: the one that was enrolled before, or the key alone, or else its shard.
func (c *enrolmentCache) rangeFor(id meta.LeaseID, key string, routes *routeMap) meta.Range {
	known := c.find(id)
	if i := slices.IndexFunc(known, func(e enrolment) bool { return e.keys.Contains(key) }); i >= 0 {
		return known[i].keys
	}
	if len(known)+len(c.pending[id]) < exactEnrolments {
		return meta.Only(key)
	}
	keys := routes.around(meta.Only(key))
	keys.Start = cmp.Or(keys.Start, "\x00") // A transaction's primary key cannot be empty.
	return keys
}

func (c *enrolmentCache) begin(id meta.LeaseID, keys meta.Range) *pendingEnrolment {
	if c.pending == nil {
		c.pending = map[meta.LeaseID][]*pendingEnrolment{}
	}
	sent := &pendingEnrolment{keys: keys}
	c.pending[id] = append(c.pending[id], sent)
	return sent
}

func (c *enrolmentCache) end(id meta.LeaseID, sent *pendingEnrolment) {
	c.pending[id] = slices.DeleteFunc(c.pending[id], func(p *pendingEnrolment) bool { return p == sent })
	if len(c.pending[id]) == 0 {
		delete(c.pending, id)
	}
}
