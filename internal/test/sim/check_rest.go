package sim

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

const (
	// recoveryLimit is how long a cluster has to come to rest once faults have stopped.
	// Balancing takes longer, as it waits before each round of merges.
	recoveryLimit  = 45 * time.Second
	balancingLimit = 3 * time.Minute
	// shortRest is longer than a node waits before it acts by itself, and longRest longer than placement does,
	// even after refused orders.
	shortRest = 600 * ms
	longRest  = 34 * time.Second
)

// awaitRest wants the cluster to recover, and then for a while to log nothing and send only what idle nodes do.
func (r *run) awaitRest(length time.Duration) {
	const step = 100 * ms
	limit, observer := recoveryLimit, r.cluster.observer
	if r.scenario.Settings.Balance {
		limit = balancingLimit
	}
	for deadline := r.now + limit; r.now <= deadline; {
		r.advance(step)
		if observer.lastActive > r.now-step || r.findUnrecovered() != nil {
			continue
		}
		since := r.now
		for observer.lastActive < since && r.now < since+length {
			r.advance(step)
		}
		if observer.lastActive < since && r.findUnrecovered() == nil {
			return
		}
	}
	unrest := cmp.Or(r.findUnrecovered(), errors.New("the nodes keep busy"))
	failf("no recovery within %v: %v\n%s", limit, unrest, describeCluster(r.cluster))
}

// findUnrecovered names one way in which the cluster has not recovered.
func (r *run) findUnrecovered() error {
	if len(r.schedule.unfinished) > 0 {
		return fmt.Errorf("a call is unfinished: %v", r.schedule.unfinished[0])
	}
	if err := checkMembers(r.cluster); err != nil {
		return err
	}
	if err := checkShards(r.cluster); err != nil {
		return err
	}
	for _, check := range []func(*machine) error{checkProcess, r.checkStates, checkDisk} {
		for _, m := range r.cluster.staying() {
			if err := check(m); err != nil {
				return fmt.Errorf("%v %w", m.id, err)
			}
		}
	}
	return checkExpiriesAtRest(r.cluster)
}

// checkMembers wants the nodes that were asked to leave gone, and the others running with the newest cluster record.
func checkMembers(c *cluster) error {
	for _, m := range c.machines {
		switch {
		case m.leaving && (!m.retired || !m.gone):
			return fmt.Errorf("%v has not left", m.id)
		case m.gone:
		case m.process == nil:
			return fmt.Errorf("%v is not running", m.id)
		case m.process.store.Cluster().Revision != c.record.Revision:
			return fmt.Errorf("%v lacks revision %d of the cluster record", m.id, c.record.Revision)
		}
	}
	return nil
}

// checkShards wants every key in exactly one healthy shard.
func checkShards(c *cluster) error {
	groups := map[meta.ShardID][]node.ReplicaView{}
	for view := range c.views() {
		groups[view.Address.Shard] = append(groups[view.Address.Shard], view)
	}
	var ranges []meta.Range
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		if err := checkGroup(groups[id], c.replicas); err != nil {
			return fmt.Errorf("shard %d %w", id, err)
		}
		if id != meta.SystemShard {
			ranges = append(ranges, groups[id][0].Descriptor.Range)
		}
	}
	if len(ranges) == 0 || groups[meta.SystemShard] == nil {
		return errors.New("a founding shard is gone")
	}
	slices.SortFunc(ranges, func(a, b meta.Range) int { return cmp.Compare(a.Start, b.Start) })
	for i, keys := range ranges {
		if next := ranges[(i+1)%len(ranges)]; keys.End != next.Start || (keys.End == "") != (i == len(ranges)-1) {
			return fmt.Errorf("the shards %v do not hold each key once", ranges)
		}
	}
	return nil
}

func checkGroup(views []node.ReplicaView, replicas int) error {
	i := slices.IndexFunc(views, func(view node.ReplicaView) bool { return view.Raft.Role == raft.Leader })
	if i < 0 {
		return errors.New("has no leader")
	}
	leader := views[i]
	if d := leader.Descriptor; d.Changing() || d.Leaving != 0 || len(d.Voters) != replicas || len(views) != replicas {
		return fmt.Errorf("has %d replicas, as %s", len(views), describeDescriptor(d))
	}
	for _, view := range views {
		switch replica := view.Address.Replica; {
		case !slices.Contains(leader.Descriptor.Voters, replica):
			return fmt.Errorf("still has the removed replica %v", replica)
		case view.Raft.Leader != leader.Raft.ID || view.Raft.Term != leader.Raft.Term:
			return fmt.Errorf("has %v, which does not follow the leader", replica)
		case view.Raft.Applied != leader.Raft.Last.Index:
			return fmt.Errorf("has %v, which is behind", replica)
		case !view.Quiesced:
			return fmt.Errorf("has %v, which is not quiesced", replica)
		}
	}
	return nil
}

func checkProcess(m *machine) error {
	if owed := len(m.process.answers); owed > 0 {
		return fmt.Errorf("has yet to answer %d requests", owed)
	}
	if m.process.node.Backlogged() || len(m.process.stuck) > 0 {
		return errors.New("still holds entries back")
	}
	if !m.process.coordinator.dispatcher.Idle() {
		return errors.New("has yet to finish a coordinator task")
	}
	if m.process.node.Stats().InDoubt {
		return errors.New("is still in doubt")
	}
	if status := m.process.node.Status(); !status.Ready || m.process.node.Stats().Stalled {
		return fmt.Errorf("reports %+v", status)
	}
	return checkListing(m.process.node)
}

// checkListing wants an operator to be shown each shard of users' keys once.
func checkListing(n *node.Node) error {
	var held, listed []meta.ShardID
	for view := range n.Replicas() {
		if view.Address.Shard != meta.SystemShard {
			held = append(held, view.Address.Shard)
		}
	}
	for _, status := range n.Shards("", len(held)+1) {
		listed = append(listed, meta.ShardID(status.Route.Shard.Id))
	}
	slices.Sort(listed)
	if !slices.Equal(held, listed) {
		return fmt.Errorf("holds the shards %v, and lists %v", held, listed)
	}
	return nil
}

// checkStates wants each replica stored as it stands, counted, and with its GC threshold past all its writes.
func (r *run) checkStates(m *machine) error {
	for view := range m.views() {
		switch state := storedState(m.disk, view.Address); {
		case raft.Index(state.GetAppliedIndex()) != view.Raft.Applied:
			return fmt.Errorf("has not stored all that it applied to shard %d", view.Address.Shard)
		case r.scenario.Settings.Balance && m.process.node.Shard(view.Address.Shard).Load > 0:
			// Placement's wait begins when the load has gone. Its own node reports that in no frame, so nothing stirs.
			return fmt.Errorf("still measures a load on shard %d", view.Address.Shard)
		case state.Counting:
			return fmt.Errorf("has not counted shard %d", view.Address.Shard)
		case r.scenario.Etcd && view.Address.Shard == meta.SystemShard: // Its history is a minute, whatever the settings.
		case r.scenario.Settings.historyEnds() && len(state.Periods) > 0 && state.Versions > 0:
			return fmt.Errorf("has shard %d, whose GC threshold is not past its writes", view.Address.Shard)
		}
	}
	return nil
}

// checkDisk wants a disk to hold its node's replicas and nothing else. It also has each replica compared at its last
// index.
func checkDisk(m *machine) error {
	held := map[store.Address]bool{}
	owned, segments := 0, map[uint64]bool{}
	for view := range m.views() {
		held[view.Address] = true
		replica := m.observer.replicas.observe(m.disk, view.Address)
		if err := replica.checkCollected(); err != nil {
			return err
		}
		owned += replica.slots
		for _, id := range replica.segments {
			segments[id] = true
		}
	}
	for key := range stored(m.disk, store.Records()) {
		if owner, _, _ := parseRecordKey(key); !held[owner] {
			return fmt.Errorf("keeps records of the removed replica %v of shard %d", owner.Replica, owner.Shard)
		}
	}
	for range stored(m.disk, store.Span{Start: []byte{systemTag}, End: []byte{userTag + 1}}) {
		owned--
	}
	for key := range stored(m.disk, store.Span{Start: []byte{segmentsTag}, End: []byte{segmentsTag + 1}}) {
		if id := binary.BigEndian.Uint64(key[1:]); !segments[id] {
			return fmt.Errorf("keeps segment %d, which none of its replicas owns", id)
		}
	}
	if owned != 0 {
		return fmt.Errorf("keeps %d slots that none of its replicas owns", -owned)
	}
	return nil
}
