package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/router"
	"github.com/shardd/shardd/internal/store"
	"github.com/shardd/shardd/internal/wire"
)

// operator splits, moves and transfers shards, and edits the cluster record.
// It goes by what some replica believes, so in a storm its orders may be out of date, and be refused.
type operator struct {
	*schedule
	cluster *cluster
	history *history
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
	views := slices.DeleteFunc(slices.Collect(o.cluster.views()), func(view node.ReplicaView) bool { return view.Descriptor.ID == 0 })
	if len(views) == 0 {
		done(nil)
		return
	}
	switch d, draw := pick(o.world, views...).Descriptor, o.random.IntN(12); {
	case draw < 3:
		o.split(c, done)
	case draw < 8 && len(d.Replicas()) < len(o.cluster.machines):
		o.move(c, d, done)
	case draw < 11:
		o.transfer(c, d, done)
	default:
		o.editRecord(c, done)
	}
}

func (o *operator) give(c *client, call *router.Call, text string, done func(error)) {
	given := &order{client: c, text: text, call: call}
	end := o.begin(given)
	c.submit(call, pick(o.world, 0, 3*time.Second, 1+o.upTo(time.Second)), func() {
		end()
		if errors.Is(call.Err, router.ErrInvalid) {
			failf("a valid call was refused: %v", given)
		}
		done(call.Err)
	})
}

func (o *operator) split(c *client, done func(error)) {
	keys := drawKeys(o.world, pick(o.world, 1, 1, 1, 1, 2, 5))
	o.give(c, &router.Call{Kind: router.Split, Keys: keys}, fmt.Sprintf("SPLIT %q", keys), func(err error) {
		if err == nil {
			o.stats[Splits]++
			o.history.boundaries = append(o.history.boundaries, keys...)
		}
		done(err)
	})
}

func (o *operator) move(c *client, d meta.Descriptor, done func(error)) {
	free := slices.DeleteFunc(slices.Clone(o.cluster.machines), func(m *machine) bool {
		_, holds := d.ReplicaOn(m.id)
		return holds
	})
	call := &router.Call{Kind: router.Move, Shard: &d, From: pick(o.world, d.Voters...).Node(), To: pick(o.world, free...).id}
	o.give(c, call, fmt.Sprintf("MOVE shard %d from %v to %v", d.ID, call.From, call.To), func(err error) {
		if err == nil {
			o.stats[Moves]++
			if d.ID == meta.SystemShard {
				o.stats[SystemMoves]++
			}
			checkMoved(o.cluster.watch.raft.group(d.ID), call)
		}
		done(err)
	})
}

func (o *operator) transfer(c *client, d meta.Descriptor, done func(error)) {
	call := &router.Call{Kind: router.Transfer, Shard: &d, To: pick(o.world, d.Voters...).Node()}
	o.give(c, call, fmt.Sprintf("TRANSFER shard %d to %v", d.ID, call.To), func(err error) {
		if err == nil {
			o.stats[Transfers]++
			checkTransferred(o.cluster.watch.raft.group(d.ID), call)
		}
		done(err)
	})
}

// editRecord does what a node does when it comes back on another address.
func (o *operator) editRecord(c *client, done func(error)) {
	get := &router.Call{Kind: router.Get, System: true, Key: meta.ClusterKey}
	o.give(c, get, "GET the cluster record", func(err error) {
		if err != nil {
			done(err)
			return
		}
		record := decode(get.Result.Value, &wire.Cluster{})
		pick(o.world, record.Members...).Address = fmt.Sprint(o.now)
		change := router.Change{Kind: api.Write_PUT, Value: store.Encode(record), IfRevision: &get.Result.Revision}
		o.give(c, &router.Call{Kind: router.Write, System: true, Key: meta.ClusterKey, Change: change}, "PUT the cluster record", done)
	})
}
