package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// incoming is a snapshot on its way in. While it lasts its range is reserved.
type incoming struct {
	sender  snapshotSender
	replica *replica
	offer   *wire.SnapshotOffer
	state   shard.State
	// data is nil before the first chunk and after the install.
	data *store.Import
	// expected is the number of the next part.
	expected    uint32
	silentTicks tick
	working     bool
}

type snapshotSender struct {
	node        meta.NodeID
	incarnation meta.Incarnation
	transfer    transferID
}

// reception is what a receiver makes of a part.
type reception uint8

const (
	taken reception = iota
	unwanted
	noSpace
)

func (n *Node) acknowledge(to snapshotSender, number uint32, how reception) {
	frame := n.out.frame(to.node, LogLane, 0)
	frame.SnapshotAcks = append(frame.SnapshotAcks, &wire.SnapshotAck{
		Incarnation: uint64(to.incarnation), Transfer: uint64(to.transfer), Number: number, Refused: how != taken, NoSpace: how == noSpace,
	})
}

func (n *Node) onSnapshotPart(p *peer, part *wire.SnapshotPart) {
	sender := snapshotSender{node: p.id, incarnation: p.incarnation, transfer: transferID(part.Transfer)}
	i := slices.IndexFunc(n.snapshots.receiving, func(in *incoming) bool { return in.sender == sender })
	if i < 0 {
		n.acknowledge(sender, part.Number, n.takeOffer(sender, part.Offer))
		return
	}
	in := n.snapshots.receiving[i]
	in.silentTicks = 0
	switch {
	case part.Number < in.expected:
		n.acknowledge(sender, part.Number, taken)
	case part.Number > in.expected || in.working:
	case !n.admits(in):
		n.refuseRest(in, noSpace)
	default:
		n.addPart(in, part)
	}
}

func (n *Node) takeOffer(sender snapshotSender, offer *wire.SnapshotOffer) reception {
	if offer == nil {
		return unwanted
	}
	in := &incoming{sender: sender, offer: offer, state: shard.StateFrom(offer.State), expected: 1}
	in.replica = n.addressee(store.Address{Shard: in.state.Descriptor.ID, Replica: meta.ReplicaID(offer.To)}, true)
	if in.replica == nil || !n.wants(in) {
		return unwanted
	}
	if !n.admits(in) {
		return noSpace
	}
	n.learnDescriptor(in.state.Descriptor)
	// An earlier transfer to the same replica has been given up by its sender, or is from a deposed one.
	for _, other := range slices.Clone(n.snapshots.receiving) {
		if other.replica == in.replica && !other.working {
			n.endReceiving(other)
		}
	}
	if len(n.snapshots.receiving) >= n.cfg.Limits.Snapshots || n.contested(in) {
		return unwanted
	}
	n.snapshots.receiving = append(n.snapshots.receiving, in)
	return taken
}

func (n *Node) wants(in *incoming) bool {
	r := in.replica
	if r.removed || r.installing {
		return false
	}
	r.parked = false
	n.touch(r)
	if !r.raft.WantsSnapshot(raft.ID(in.offer.From), raft.Term(in.offer.Term), in.state.Applied) {
		return false
	}
	// In the replica's own generation a snapshot has all its keys, and overrules any split in its log.
	d := in.state.Descriptor
	return d.Generation == r.state.Descriptor.Generation || n.mayDropKeys(r, d)
}

// contested reports whether another replica or snapshot has any of the keys: most often a parent that has yet to apply
// the split, and would write to them. One that will never catch up has no leader, so it asks whether it was removed.
// The exception is a replica that froze for a merge which the snapshot is past: it goes with the install.
func (n *Node) contested(in *incoming) bool {
	r, d := in.replica, in.state.Descriptor
	rival := func(other *incoming) bool {
		sameSpace := (other.replica.Shard == meta.SystemShard) == (r.Shard == meta.SystemShard)
		return other != in && sameSpace && other.state.Descriptor.Range.Overlaps(d.Range)
	}
	holdsOn := func(owner *replica) bool {
		frozen := owner.state.Descriptor.Frozen
		merged := !owner.removed && frozen != nil && frozen.Left == r.Shard && d.Supersedes(owner.state.Descriptor) && n.mayDropKeys(owner, d)
		return owner != r && !merged && !slices.Contains(r.absorbed, owner)
	}
	return slices.ContainsFunc(n.snapshots.receiving, rival) || slices.ContainsFunc(n.owners(d), holdsOn)
}

func (n *Node) addPart(in *incoming, part *wire.SnapshotPart) {
	in.working = true
	var err error
	n.startJob(func() {
		if in.data == nil {
			in.data = n.store.NewImport(in.replica.Address, shard.Received(in.offer.State), in.state.Descriptor.Range)
		}
		err = in.data.Add(part)
	}, func() {
		switch {
		case err != nil:
			n.out.warn(in.replica.Shard, fmt.Sprintf("dropped a snapshot from %v: %v", in.sender.node, err))
			n.refuseRest(in, unwanted)
		case !part.Last:
			in.working = false
			n.acknowledge(in.sender, in.expected, taken)
			in.expected++
		case n.wants(in) && !n.contested(in):
			for _, owner := range n.owners(in.state.Descriptor) {
				if owner != in.replica && !owner.removed {
					n.withdraw(owner, in.replica)
				}
			}
			// The install must come after the replica's last write to its log, and after the term and clock that it brings.
			in.replica.installing = true
			n.afterSync(func() { n.addTask(in.replica, func() { n.install(in) }) })
		default:
			n.refuseRest(in, unwanted)
		}
	})
}

func (n *Node) install(in *incoming) {
	r := in.replica
	if r.removed {
		n.refuseRest(in, unwanted)
		return
	}
	// A replica that skips a split this way also loses the keys that went to the other half.
	replaced, absorbed := in.state.Descriptor.Range, r.absorbed
	for _, owner := range append([]*replica{r}, absorbed...) {
		if end := owner.state.Descriptor.Range.End; owner.machine != nil && !replaced.ContainsBelow(end) {
			replaced.End = end
		}
	}
	var machine *shard.Machine
	var cluster *api.Result
	n.occupy(r, func() {
		in.data.Install(replaced)
		in.data = nil
		for _, right := range absorbed {
			n.store.Dissolve(right.Address)
		}
		machine = shard.Open(n.store, r.Replica, shard.Received(in.offer.State))
		cluster = readCluster(machine)
		machine.Quiesce()
	}, func() {
		n.finishAbsorbing(r)
		n.setMachine(r, machine)
		n.budget.setUnflushed(r, 0)
		r.raft.Restore(in.state.Applied, shard.Members(in.state.Descriptor))
		r.installing = false
		n.adoptClusterValue(cluster)
		n.inheritTombstones(in.state.Absorbed)
		n.acknowledge(in.sender, in.expected, taken)
		n.endReceiving(in)
		n.counts.SnapshotsInstalled++
		n.out.mention(r.Shard, fmt.Sprintf("installed a snapshot from %v", in.sender.node))
	})
}

func (n *Node) refuseRest(in *incoming, why reception) {
	n.acknowledge(in.sender, in.expected, why)
	n.endReceiving(in)
}

func (n *Node) tickReceiving(in *incoming) {
	in.silentTicks++
	p := n.peers.get(in.sender.node)
	if !in.working && (in.replica.removed || p.down || p.incarnation != in.sender.incarnation || in.silentTicks > patienceTicks) {
		n.endReceiving(in)
	}
}

func (n *Node) endReceiving(in *incoming) {
	n.snapshots.receiving = slices.DeleteFunc(n.snapshots.receiving, func(other *incoming) bool { return other == in })
	if in.data != nil {
		n.startJob(in.discard, func() {})
	}
}

func (in *incoming) discard() {
	if in.data != nil {
		in.data.Abort()
	}
}
