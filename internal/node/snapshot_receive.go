package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// snapshotReceiver takes the parts that a snapshotSender sends, and installs the snapshot in place of a replica's data.
type snapshotReceiver struct {
	limits    *Limits
	store     *store.Store
	out       *turn.Outbox
	space     *quota.Local
	index     *replicaIndex
	scheduler *scheduler
	jobs      *machineJobs
	guard     *splitGuard
	set       *replicaSet
	record    *clusterRecord

	receiving []*incoming
	installed uint64
}

// incoming is a snapshot on its way in. While it lasts its range is reserved.
type incoming struct {
	source  snapshotSource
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

// snapshotSource names one snapshot of one run of a peer.
type snapshotSource struct {
	peer        *peers.Peer
	incarnation meta.Incarnation
	id          snapshotID
}

// reception is a receiver's answer to a part: taken, refused, or refused for lack of disk space.
type reception uint8

const (
	taken reception = iota
	unwanted
	noSpace
)

func (s *snapshotReceiver) acknowledge(to snapshotSource, number uint32, how reception) {
	push(&s.out.To(to.peer.ID()).SnapshotAcks, &wire.SnapshotAck{
		Incarnation: uint64(to.incarnation), Transfer: uint64(to.id), Number: number, Refused: how != taken, NoSpace: how == noSpace,
	})
}

// onPart takes an offer or the next chunk, and acknowledges again a part that has been repeated.
func (s *snapshotReceiver) onPart(p *peers.Peer, part *wire.SnapshotPart) {
	source := snapshotSource{peer: p, incarnation: p.Incarnation(), id: snapshotID(part.Transfer)}
	in := find(s.receiving, func(in *incoming) bool { return in.source == source })
	if in == nil {
		s.acknowledge(source, part.Number, s.takeOffer(source, part.Offer))
		return
	}
	in.silentTicks = 0
	switch {
	case part.Number < in.expected:
		s.acknowledge(source, part.Number, taken)
	case part.Number > in.expected || in.working:
	case !s.hasSpace(in):
		s.finish(in, noSpace)
	default:
		s.addPart(in, part)
	}
}

// takeOffer begins to receive a snapshot, if its replica wants it, there is room, and nothing else here has its keys.
func (s *snapshotReceiver) takeOffer(source snapshotSource, offer *wire.SnapshotOffer) reception {
	if offer == nil {
		return unwanted
	}
	in := &incoming{source: source, offer: offer, state: shard.StateFrom(offer.State), expected: 1}
	in.replica = s.set.findOrCreate(store.Address{Shard: in.state.Descriptor.ID, Replica: meta.ReplicaID(offer.To)}, true)
	if in.replica == nil || !s.wants(in) {
		return unwanted
	}
	if !s.hasSpace(in) {
		return noSpace
	}
	s.set.learnDescriptor(in.state.Descriptor)
	// An earlier snapshot for the same replica has been given up by its sender, or is from a deposed one.
	for _, other := range slices.Clone(s.receiving) {
		if other.replica == in.replica && !other.working {
			s.drop(other)
		}
	}
	if len(s.receiving) >= s.limits.Snapshots || s.contested(in) {
		return unwanted
	}
	s.receiving = append(s.receiving, in)
	return taken
}

func (s *snapshotReceiver) hasSpace(in *incoming) bool {
	r, bytes := in.replica, in.state.StoredBytes()
	return r.Shard == meta.SystemShard || s.space.AdmitsSnapshot(bytes, in.expected > 1, r.hasData() && bytes <= r.state.StoredBytes())
}

// wants asks the replica's Raft, which also takes the offer as a message from its leader, and then the split guard.
func (s *snapshotReceiver) wants(in *incoming) bool {
	r := in.replica
	if r.removed() || r.installing() {
		return false
	}
	s.scheduler.unpark(r)
	if !r.raft.WantsSnapshot(raft.ID(in.offer.From), raft.Term(in.offer.Term), in.state.Applied) {
		return false
	}
	// In the replica's own generation a snapshot has all its keys, and overrules any split in its log.
	d := in.state.Descriptor
	return d.Generation == r.generation() || s.guard.mayDropKeys(r, d)
}

// contested reports whether another replica or snapshot has any of the keys: most often a parent that has yet to apply
// the split, and would write to them. One that will never catch up has no leader, so it asks whether it was removed.
// The exception is a replica that froze for a merge which the snapshot is past: it goes with the install.
func (s *snapshotReceiver) contested(in *incoming) bool {
	r, d := in.replica, in.state.Descriptor
	rival := func(other *incoming) bool {
		sameSpace := (other.replica.Shard == meta.SystemShard) == (r.Shard == meta.SystemShard)
		return other != in && sameSpace && other.state.Descriptor.Range.Overlaps(d.Range)
	}
	holdsOn := func(owner *replica) bool {
		frozenForThis := !owner.removed() && owner.frozen() && owner.state.Descriptor.Frozen.Left == r.Shard
		merged := frozenForThis && d.Supersedes(owner.state.Descriptor) && s.guard.mayDropKeys(owner, d)
		return owner != r && !merged && !slices.Contains(r.absorbed, owner)
	}
	return slices.ContainsFunc(s.receiving, rival) || slices.ContainsFunc(s.index.owners(d), holdsOn)
}

// addPart stores a chunk in a job. After the last, it asks again whether the snapshot may be installed.
func (s *snapshotReceiver) addPart(in *incoming, part *wire.SnapshotPart) {
	in.working = true
	var err error
	s.out.StartJob(func() {
		if in.data == nil {
			in.data = s.store.NewImport(in.replica.Address, shard.Received(in.offer.State), in.state.Descriptor.Range)
		}
		err = in.data.Add(part)
	}, func() {
		switch {
		case err != nil:
			s.out.Warn(in.replica.Shard, fmt.Sprintf("dropped a snapshot from %v: %v", in.source.peer.ID(), err))
			s.finish(in, unwanted)
		case !part.Last:
			in.working = false
			s.acknowledge(in.source, in.expected, taken)
			in.expected++
		case s.wants(in) && !s.contested(in):
			s.set.beginInstall(in.replica, in.state.Descriptor, func() { s.install(in) })
		default:
			s.finish(in, unwanted)
		}
	})
}

// install replaces the data of the replica, and of any frozen ones that it absorbs, in one job.
func (s *snapshotReceiver) install(in *incoming) {
	r := in.replica
	if r.removed() {
		s.finish(in, unwanted)
		return
	}
	// A replica that skips a split this way also loses the keys that went to the other half.
	replaced, absorbed := in.state.Descriptor.Range, r.absorbed
	for _, owner := range append([]*replica{r}, absorbed...) {
		if end := owner.Bounds().End; owner.hasData() && !replaced.ContainsBelow(end) {
			replaced.End = end
		}
	}
	var machine *shard.Machine
	var state shard.State
	var cluster *api.Result
	s.jobs.occupy(r, func() {
		in.data.Install(replaced)
		in.data = nil
		for _, right := range absorbed {
			s.store.Dissolve(right.Address)
		}
		machine = shard.Open(s.store, r.Replica, shard.Received(in.offer.State))
		cluster = readClusterRecord(machine)
		machine.ReleaseFiles()
		state = machine.State()
	}, func() {
		s.set.finishInstall(r, machine, state)
		s.record.adoptValue(cluster)
		s.set.inheritTombstones(in.state.Absorbed)
		s.finish(in, taken)
		s.installed++
		s.out.Mention(r.Shard, fmt.Sprintf("installed a snapshot from %v", in.source.peer.ID()))
	})
}

// finish gives the sender its last acknowledgement.
func (s *snapshotReceiver) finish(in *incoming, how reception) {
	s.acknowledge(in.source, in.expected, how)
	s.drop(in)
}

// drop frees a snapshot's range, and deletes any chunks that were not installed.
func (s *snapshotReceiver) drop(in *incoming) {
	s.receiving = without(s.receiving, in)
	if in.data != nil {
		s.out.StartJob(in.discard, func() {})
	}
}

func (in *incoming) discard() {
	if in.data != nil {
		in.data.Abort()
	}
}

// tick drops the snapshots whose replica or sender is gone.
func (s *snapshotReceiver) tick() {
	for _, in := range slices.Clone(s.receiving) {
		in.silentTicks++
		p := in.source.peer
		senderGone := p.Down() || p.Incarnation() != in.source.incarnation || in.silentTicks > longTimeoutTicks
		if !in.working && (in.replica.removed() || senderGone) {
			s.drop(in)
		}
	}
}

func (s *snapshotReceiver) close() {
	for _, in := range s.receiving {
		in.discard()
	}
}
