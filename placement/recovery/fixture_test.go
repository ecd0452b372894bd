package recovery

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// The tests' cluster has the members n1 to n5. Those that an inventory leaves out are down.
var members = []meta.NodeID{1, 2, 3, 4, 5}

func newRecord() *wire.Cluster {
	record := &wire.Cluster{Revision: 1}
	for _, id := range members {
		record.Members = append(record.Members, &wire.Member{Id: uint32(id)})
	}
	return record
}

func replicasOn(nodes []meta.NodeID) (ids []meta.ReplicaID) {
	for _, id := range nodes {
		ids = append(ids, meta.NewReplicaID(1, id))
	}
	return ids
}

func shardOn(id meta.ShardID, start, end string, generation meta.Generation, voters ...meta.NodeID) meta.Descriptor {
	return meta.Descriptor{ID: id, Range: meta.Range{Start: start, End: end}, Generation: generation, Voters: replicasOn(voters)}
}

// trait changes how a replica is reported.
type trait func(*wire.Holding)

func inDoubt(h *wire.Holding)       { h.InDoubt = true }
func stopped(h *wire.Holding)       { h.Stopped = true }
func applying(h *wire.Holding)      { h.Applying = true }
func unfinished(h *wire.Holding)    { h.Unfinished = true }
func uninitialized(h *wire.Holding) { h.Applied = nil }

func leads(h *wire.Holding) {
	h.Leads = true
	h.Ready = true
}

func log(lastTerm, lastIndex uint64) trait {
	return func(h *wire.Holding) {
		h.Term = lastTerm
		h.LastTerm = lastTerm
		h.LastIndex = lastIndex
	}
}

func lastWrite(revision int64) trait { return func(h *wire.Holding) { h.Revision = revision } }

func outgoing(nodes ...meta.NodeID) trait {
	return func(h *wire.Holding) { h.Members.Outgoing = meta.Convert[uint64](replicasOn(nodes)) }
}

// of is a replica of a shard, for node to place.
func of(shard meta.Descriptor, traits ...trait) *wire.Holding {
	h := &wire.Holding{Shard: uint64(shard.ID), Applied: shard.Proto(), Members: &wire.Membership{Voters: meta.Convert[uint64](shard.Voters)}}
	for _, apply := range traits {
		apply(h)
	}
	return h
}

func node(id meta.NodeID, replicas ...*wire.Holding) Node {
	for _, h := range replicas {
		h.Replica = uint64(meta.NewReplicaID(1, id))
	}
	return Node{ID: id, Holdings: &wire.Holdings{Replicas: replicas}}
}

func inRollCall(n Node) Node {
	n.RollCall = true
	return n
}

func withTombstone(n Node, shard uint64) Node {
	n.Tombstones = append(n.Tombstones, &wire.Tombstone{Shard: shard, Below: math.MaxUint64})
	return n
}

// inventoryOf gives the first node an available system shard, unless it has a replica of that shard already.
func inventoryOf(nodes ...Node) *Inventory {
	for _, n := range nodes {
		if n.Cluster == nil {
			n.Cluster = newRecord()
		}
	}
	first := nodes[0]
	if !slices.ContainsFunc(first.Replicas, func(h *wire.Holding) bool { return meta.ShardID(h.Shard) == meta.SystemShard }) {
		first.Replicas = append(first.Replicas, node(first.ID, of(shardOn(meta.SystemShard, "", "", 1, first.ID), leads)).Replicas...)
	}
	return NewInventory(nodes)
}

// afterWriteOff is inventoryOf once the down nodes have been retired. A node that has its own record keeps it.
func afterWriteOff(nodes ...Node) *Inventory {
	down := slices.DeleteFunc(slices.Clone(members), func(id meta.NodeID) bool {
		return slices.ContainsFunc(nodes, func(n Node) bool { return n.ID == id })
	})
	record := newRecord().Retiring(down)
	record.Revision++
	for _, n := range nodes {
		if n.Cluster == nil {
			n.Cluster = record
		}
	}
	return inventoryOf(nodes...)
}

func describeLosses(losses []*api.Loss) string {
	var parts []string
	for _, loss := range losses {
		parts = append(parts, fmt.Sprintf("%d[%s,%s) from n%d", loss.Shard, loss.Keys.Start, loss.Keys.End, loss.Survivor))
	}
	return strings.Join(parts, "; ")
}

func describeOrder(node meta.NodeID, order *wire.RecoveryOrder) string {
	switch {
	case order.Finish:
		return fmt.Sprintf("%v force-commits %d", node, order.From.Shard)
	case len(order.Commits) > 0:
		return fmt.Sprintf("%v notes a commit at %d in %d", node, order.Commits[0].Commit, order.From.Shard)
	case len(order.Recreated) == 0:
		return fmt.Sprintf("%v removes %d", node, order.From.Shard)
	}
	var recreated strings.Builder
	for _, d := range order.Recreated {
		shard := meta.DescriptorFrom(d)
		fmt.Fprintf(&recreated, " %d[%s,%s)", shard.ID, shard.Range.Start, shard.Range.End)
	}
	text := fmt.Sprintf("%v recreates%s from %d", node, &recreated, order.From.GetShard())
	if order.Above != 0 {
		text += fmt.Sprintf(" above %d", order.Above)
	}
	if order.HaltedFor != 0 {
		text += fmt.Sprintf(" halted for %d", order.HaltedFor)
	}
	return text
}

func describeStep(step Step) string {
	switch {
	case step.Done():
		return "done"
	case step.Wait:
		return "wait"
	}
	var parts []string
	if len(step.WriteOff) > 0 {
		parts = append(parts, fmt.Sprint("write off ", step.WriteOff))
	}
	for _, order := range step.Orders {
		parts = append(parts, describeOrder(order.Node, order.RecoveryOrder))
	}
	return strings.Join(parts, "; ")
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
