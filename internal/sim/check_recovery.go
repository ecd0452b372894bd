package sim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/store"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

const (
	// recoveryLimit is how long a cluster has to come to rest once faults have stopped.
	recoveryLimit = 30 * time.Second
	// restLength is how long it must then stay so, with nothing but heartbeats between its nodes.
	restLength = 600 * ms
)

func (r *run) awaitRecovery() {
	deadline, unrest := r.now+recoveryLimit, error(nil)
	r.cluster.network.watch = func(frame *wire.Frame) {
		if !onlyHeartbeat(frame) {
			unrest = errors.New("more than heartbeats flow between the nodes")
		}
	}
	for {
		if unrest = r.findUnrest(); unrest != nil {
			r.advance(100 * ms)
		} else if r.advance(restLength); unrest == nil {
			if unrest = r.findUnrest(); unrest == nil {
				return
			}
		}
		if r.now > deadline {
			failf("no recovery within %v: %v\n%s", recoveryLimit, cmp.Or(r.findUnrest(), unrest), describeCluster(r.cluster))
		}
	}
}

func onlyHeartbeat(frame *wire.Frame) bool {
	bare := wire.Frame{From: frame.From, Incarnation: frame.Incarnation, Clock: frame.Clock, Heartbeat: frame.Heartbeat}
	return bare.SizeVT() == frame.SizeVT()
}

// findUnrest names one way in which the cluster has not recovered.
func (r *run) findUnrest() error {
	if len(r.schedule.unfinished) > 0 {
		return fmt.Errorf("a call is unfinished: %v", r.schedule.unfinished[0])
	}
	if err := checkShards(r.cluster); err != nil {
		return err
	}
	for _, m := range r.cluster.machines {
		if err := checkMachine(m); err != nil {
			return fmt.Errorf("%v %w", m.id, err)
		}
	}
	return checkRecordCopies(r.cluster)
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
	if d := leader.Descriptor; d.Moving() || d.Leaving != 0 || len(d.Voters) != replicas || len(views) != replicas {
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
		case !view.Quiet:
			return fmt.Errorf("has %v, which is not quiet", replica)
		}
	}
	return nil
}

// checkMachine wants a node to owe no answer, and its disk to hold exactly its replicas, as they stand.
// So replicaChecker has compared them all at their last index.
func checkMachine(m *machine) error {
	if m.process == nil {
		return errors.New("is not running")
	}
	if owed := len(m.process.answers); owed > 0 {
		return fmt.Errorf("has yet to answer %d requests", owed)
	}
	if status := m.process.node.Status(); !status.Ready || status.Stalled {
		return fmt.Errorf("reports %+v", status)
	}
	held := map[store.Address]bool{}
	owned := 0
	for view := range m.views() {
		held[view.Address] = true
		state := storedState(m.disk, view.Address)
		if state.Applied.Index != view.Raft.Applied || state.NeedsRecount() {
			return fmt.Errorf("has not stored all that it applied to shard %d", view.Address.Shard)
		}
		m.watch.replicas.observe(m.disk, view.Address)
		for range stored(m.disk, versionSpan(view.Descriptor)) {
			owned++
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
	if owned != 0 {
		return fmt.Errorf("keeps %d versions that none of its replicas owns", -owned)
	}
	return nil
}

// checkRecordCopies wants the cluster record to have reached every node.
func checkRecordCopies(c *cluster) error {
	first := c.machines[0].process.store.Cluster()
	for _, m := range c.machines[1:] {
		if copied := m.process.store.Cluster(); copied.Revision != first.Revision {
			return fmt.Errorf("%v has revision %d of the cluster record, and n1 has %d", m.id, copied.Revision, first.Revision)
		}
	}
	return nil
}
