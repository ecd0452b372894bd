package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// pending is a call that a story has begun. It has the record of its kind, unless it is an operator's.
type pending struct {
	*callRecord
	scan        *scanRecord
	transaction *transactionRecord
	what        fmt.Stringer
	done        bool
	cause       error
}

func (p *pending) finish(err error) { p.done, p.cause = true, err }

func (p *pending) waits() bool { return !p.done }

// end waits for a call, and gives its error.
func (s *script) end(p *pending) error {
	s.expect(s.runUntil(longestWait, func() bool { return p.done }), "an end to %v", p.what)
	return p.cause
}

// await wants a call to succeed.
func (s *script) await(p *pending) *pending {
	s.expect(s.end(p) == nil, "success of %v", p.what)
	return p
}

// clientOf gives a new client that reaches only these nodes.
func (s *script) clientOf(nodes ...meta.NodeID) *client {
	c := s.newClient(fmt.Sprint("a client of ", nodes))
	s.confine(c, nodes...)
	for _, id := range nodes {
		c.dispatcher.AddNode(id)
	}
	return c
}

// confine holds a client's frames to and from all other nodes.
func (s *script) confine(c *client, nodes ...meta.NodeID) {
	for _, m := range s.cluster.machines {
		c.cutUntil[m.id] = never
		if slices.Contains(nodes, m.id) {
			c.cutUntil[m.id] = 0
		}
	}
}

func (s *script) free(c *client) { clear(c.cutUntil) }

func (s *script) giveUp(c *client) { c.handle(func() { c.dispatcher.CancelAll(errCancelled) }) }

// beginCall takes no change for a get.
func (s *script) beginCall(c *client, key string, change *router.Change) *pending {
	p := &pending{}
	s.workload.call(c, key, change, func() { p.finish(p.err) })
	p.callRecord = s.history.calls[len(s.history.calls)-1]
	p.what = p.callRecord
	return p
}

func (s *script) beginGet(c *client, key string) *pending { return s.beginCall(c, key, nil) }

func (s *script) beginPut(c *client, key, value string) *pending {
	return s.beginCall(c, key, &router.Change{Kind: api.Write_PUT, Value: []byte(value)})
}

func (s *script) beginScan(c *client) *pending {
	p := &pending{}
	s.workload.scan(c, router.Query{}, func() time.Duration { return 0 }, p.finish)
	p.scan = s.history.scans[len(s.history.scans)-1]
	p.what = p.scan
	return p
}

func (s *script) put(key, value string) meta.Revision {
	return s.await(s.beginPut(s.user, key, value)).revision()
}

// expectRead waits for a get.
func (s *script) expectRead(get *pending, value string) {
	s.expect(string(s.await(get).result.Value) == value, "%q from %v", value, get.what)
}

func (s *script) expectValue(key, value string) { s.expectRead(s.beginGet(s.user, key), value) }

func (s *script) beginOrder(c *client, call *router.Call, format string, args ...any) *pending {
	p := &pending{what: &order{client: c, text: fmt.Sprintf(format, args...), call: call}}
	end := s.schedule.begin(p.what)
	c.submit(call, 0, func() {
		end()
		p.finish(call.Err)
	})
	return p
}

func (s *script) beginSplit(key string) *pending {
	return s.beginOrder(s.user, &router.Call{Op: &router.SplitOp{Keys: []string{key}}}, "SPLIT at %q", key)
}

// split gives the new shard, once it has a leader.
func (s *script) split(key string) meta.ShardID {
	s.await(s.beginSplit(key))
	child := s.shardOf(key)
	s.until("the new shard has a leader", func() bool { return s.leader(child) != 0 })
	return child
}

func (s *script) beginMerge(key string) *pending {
	return s.beginOrder(s.user, &router.Call{Op: &router.MergeOp{Key: key}}, "MERGE at %q", key)
}

func (s *script) merge(key string) { s.await(s.beginMerge(key)) }

func (s *script) beginMove(id meta.ShardID, from, to meta.NodeID) *pending {
	call := &router.Call{Op: &router.MoveOp{Shard: s.descriptor(id), From: from, To: to}}
	return s.beginOrder(s.user, call, "MOVE shard %d from %v to %v", id, from, to)
}

func (s *script) move(id meta.ShardID, from, to meta.NodeID) { s.await(s.beginMove(id, from, to)) }

func (s *script) transferOf(id meta.ShardID, to meta.NodeID) *router.Call {
	return &router.Call{Op: &router.TransferOp{Shard: s.descriptor(id), To: to}}
}

func (s *script) transfer(id meta.ShardID, to meta.NodeID) {
	s.await(s.beginOrder(s.user, s.transferOf(id, to), "TRANSFER shard %d to %v", id, to))
}
