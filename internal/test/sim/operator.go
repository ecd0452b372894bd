package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/router"
)

// operator splits, merges, moves, transfers and checks shards, and edits the cluster record.
// It goes by what some replica believes, so in a storm its orders may be out of date, and be refused.
type operator struct {
	*schedule
	cluster *cluster
	history *history
	// patient has every order waited for to its end. Otherwise some are given up at a random time.
	patient bool
}

// order is one call of an operator's.
type order struct {
	client *client
	text   string
	call   *router.Call
}

func (o *order) String() string {
	return fmt.Sprintf("%s: %s -> error %v", o.client.name, o.text, o.call.Err)
}

func (o *operator) run(c *client, rest time.Duration) {
	o.repeat(func() time.Duration { return o.between(0, rest) }, func(done func()) { o.act(c, func(error) { done() }) })
}

func (o *operator) act(c *client, done func(error)) {
	known := o.cluster.descriptors()
	if len(known) == 0 {
		done(nil)
		return
	}
	if o.chance(o.cluster.scenario.Merges) {
		if left, right, found := o.drawNeighbours(known); found {
			o.workOnMerge(c, left, right, done)
		} else {
			o.split(c, done)
		}
		return
	}
	d := pick(o.world, known...)
	if system := slices.IndexFunc(known, func(d meta.Descriptor) bool { return d.ID == meta.SystemShard }); o.cluster.scenario.Etcd && system >= 0 {
		d = pick(o.world, d, d, d, known[system])
	}
	switch draw, free := o.random.IntN(12), o.targets(d); {
	case o.chance(0.1):
		o.check(c, d, done)
	case draw < 3:
		o.split(c, done)
	case draw < 8 && len(free) > 0:
		o.move(c, d, pick(o.world, d.Voters...).Node(), pick(o.world, free...).id, done)
	case draw < 11:
		o.transfer(c, d, done)
	default:
		// A node does this when it comes back on another address.
		o.editRecord(c, func(record *wire.Cluster) { pick(o.world, record.Members...).Address = fmt.Sprint(o.now) },
			func(_ *wire.Cluster, err error) { done(err) })
	}
}

// targets lists the nodes that a shard might be moved to: in a storm, even those that cannot take it.
func (o *operator) targets(d meta.Descriptor) []*machine {
	return o.cluster.where(func(m *machine) bool {
		_, holds := d.ReplicaOn(m.id)
		return !holds && (m.stays() || o.stormy && m.admitted)
	})
}

// namedShard is the shard that a move or a transfer is meant for, and nil for other operations.
func namedShard(op router.Op) *meta.Descriptor {
	switch op := op.(type) {
	case *router.MoveOp:
		return &op.Shard
	case *router.TransferOp:
		return &op.Shard
	}
	return nil
}

func (o *operator) give(c *client, call *router.Call, text string, done func(error)) {
	given := &order{client: c, text: text, call: call}
	end := o.begin(given)
	named := namedShard(call.Op)
	o.history.held = o.history.held || named != nil
	var timeout time.Duration
	if !o.patient {
		timeout = pick(o.world, 0, 3*time.Second, 1+o.upTo(time.Second))
	}
	c.submit(call, timeout, func() {
		end()
		if errors.Is(call.Err, router.ErrInvalid) && (named == nil || !o.cluster.observer.replicas.merged(*named)) {
			failf("a valid call was refused: %v", given)
		}
		done(call.Err)
	})
}

func (o *operator) split(c *client, done func(error)) {
	o.splitAt(c, drawKeys(o.world, pick(o.world, 1, 1, 1, 1, 2, 5)), done)
}

func (o *operator) splitAt(c *client, keys []string, done func(error)) {
	o.give(c, &router.Call{Op: &router.SplitOp{Keys: keys}}, fmt.Sprintf("SPLIT %q", keys), func(err error) {
		if err == nil {
			o.stats[Splits]++
			o.history.boundaries = append(o.history.boundaries, keys...)
		}
		done(err)
	})
}

func (o *operator) drawNeighbours(known []meta.Descriptor) (left, right meta.Descriptor, found bool) {
	rights := slices.DeleteFunc(slices.Clone(known), func(d meta.Descriptor) bool { return d.Range.Start == "" })
	if len(rights) == 0 {
		return left, right, false
	}
	right = pick(o.world, rights...)
	lefts := slices.DeleteFunc(slices.Clone(known), func(d meta.Descriptor) bool { return d.Range.End != right.Range.Start })
	if len(lefts) == 0 {
		return left, right, false
	}
	return pick(o.world, lefts...), right, true
}

// workOnMerge merges two shards, or brings them a step closer. In a storm it sometimes merges too early.
func (o *operator) workOnMerge(c *client, left, right meta.Descriptor, done func(error)) {
	from, to := nodesApart(right, left), nodesApart(left, right)
	if len(from) == 0 || len(to) == 0 || o.faultChance(0.2) {
		o.merge(c, left, right, done)
	} else {
		o.move(c, right, pick(o.world, from...), pick(o.world, to...), done)
	}
}

// nodesApart lists the nodes of a shard's voters that another shard is not on.
func nodesApart(d, other meta.Descriptor) (nodes []meta.NodeID) {
	for _, id := range d.Voters {
		if _, shared := other.ReplicaOn(id.Node()); !shared {
			nodes = append(nodes, id.Node())
		}
	}
	return nodes
}

func (o *operator) merge(c *client, left, right meta.Descriptor, done func(error)) {
	key := right.Range.Start
	o.history.merges = append(o.history.merges, key)
	o.give(c, &router.Call{Op: &router.MergeOp{Key: key}}, fmt.Sprintf("MERGE shards %d and %d at %q", left.ID, right.ID, key), func(err error) {
		if err == nil {
			o.stats[Merges]++
			checkMerged(o.cluster.observer.replicas, right)
		}
		done(err)
	})
}

func (o *operator) move(c *client, d meta.Descriptor, from, to meta.NodeID, done func(error)) {
	op := &router.MoveOp{Shard: d, From: from, To: to}
	o.give(c, &router.Call{Op: op}, fmt.Sprintf("MOVE shard %d from %v to %v", d.ID, op.From, op.To), func(err error) {
		if err == nil {
			o.stats[Moves]++
			if d.ID == meta.SystemShard {
				o.stats[SystemMoves]++
			}
			checkMoved(o.cluster.observer.raft.group(d.ID), op)
		}
		done(err)
	})
}

// evict moves a shard off a node, if there is another to take it.
func (o *operator) evict(c *client, d meta.Descriptor, from meta.NodeID) {
	if free := o.targets(d); len(free) > 0 {
		o.move(c, d, from, pick(o.world, free...).id, func(error) {})
	}
}

func (o *operator) transfer(c *client, d meta.Descriptor, done func(error)) {
	op := &router.TransferOp{Shard: d, To: pick(o.world, d.Voters...).Node()}
	o.give(c, &router.Call{Op: op}, fmt.Sprintf("TRANSFER shard %d to %v", d.ID, op.To), func(err error) {
		if err == nil {
			o.stats[Transfers]++
			checkTransferred(o.cluster.observer.raft.group(d.ID), op)
		}
		done(err)
	})
}

// check leaves the verdict to the leader's process, which also hears of those that nobody waits for.
func (o *operator) check(c *client, d meta.Descriptor, done func(error)) {
	op := &router.CheckOp{Key: d.Range.Start, System: d.ID == meta.SystemShard}
	o.give(c, &router.Call{Op: op}, fmt.Sprintf("CHECK the shard that holds %q, as shard %d does", op.Key, d.ID), func(err error) {
		if len(op.Result.GetHashes()) > 1 {
			o.stats[Checks]++
		}
		done(err)
	})
}

// editRecord makes one attempt at a change of the cluster record. It gives the record as changed, or nil if that failed.
func (o *operator) editRecord(c *client, edit func(*wire.Cluster), done func(*wire.Cluster, error)) {
	get := &router.Call{Op: &router.GetOp{System: true, Key: meta.ClusterKey}}
	o.give(c, get, "GET the cluster record", func(err error) {
		if err != nil {
			done(nil, err)
			return
		}
		record := decode(get.Answer().Value, &wire.Cluster{})
		edit(record)
		change := router.Change{Kind: api.Write_PUT, Value: wire.Encode(record), IfRevision: &get.Answer().Revision}
		put := &router.Call{Op: &router.WriteOp{System: true, Key: meta.ClusterKey, Change: change}}
		o.give(c, put, "PUT the cluster record", func(err error) {
			record.Revision = put.Answer().GetRevision()
			if err != nil || put.Answer().Outcome != api.Outcome_OK {
				record = nil
			}
			done(record, err)
		})
	})
}
