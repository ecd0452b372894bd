package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/shard"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// systemTerm is the term in which this node leads the system shard, or 0.
func (n *Node) systemTerm() raft.Term {
	if r := n.replica(meta.SystemShard); r != nil && r.leads() {
		return r.raft.Term()
	}
	return 0
}

// systemLeader is known to every node from its heartbeats. It is 0 if there is none.
func (n *Node) systemLeader() (leader meta.NodeID, term raft.Term) {
	if term = n.systemTerm(); term != 0 {
		leader = n.id
	}
	for _, p := range n.peers.all {
		if p.systemTerm > term && !p.down {
			leader, term = p.id, p.systemTerm
		}
	}
	return leader, term
}

func (n *Node) member(id meta.NodeID) *wire.Member {
	if i := slices.IndexFunc(n.cluster.Members, func(m *wire.Member) bool { return meta.NodeID(m.Id) == id }); i >= 0 {
		return n.cluster.Members[i]
	}
	return nil
}

func systemWrite(id uint64, write *api.Write) *api.Request {
	return &api.Request{Id: id, Shard: uint64(meta.SystemShard), Op: &api.Request_Writes{Writes: &api.Writes{Writes: []*api.Write{write}}}}
}

// readCluster runs in a job, and gives nil for any shard but the system's.
func readCluster(m *shard.Machine) *api.Result {
	if m.State().Descriptor.ID != meta.SystemShard {
		return nil
	}
	return m.Get([][]byte{[]byte(meta.ClusterKey)}, 1)[0]
}

func (n *Node) adoptClusterValue(value *api.Result) {
	if value.GetRevision() <= n.cluster.Revision {
		return
	}
	cluster := &wire.Cluster{}
	if err := cluster.UnmarshalVT(value.Value); err != nil || cluster.Id != n.cluster.Id || cluster.Settings.GetFailureTimeoutMs() == 0 {
		n.out.warn(meta.SystemShard, fmt.Sprintf("ignoring revision %d of the cluster record, which is malformed", value.Revision))
		return
	}
	cluster.Revision = value.Revision
	n.adoptCluster(cluster)
}

// adoptCluster keeps the newest copy on disk, so that the node can start and serve while the system shard is down.
func (n *Node) adoptCluster(cluster *wire.Cluster) {
	if cluster.GetRevision() > n.cluster.Revision {
		n.cluster, n.out.Cluster = cluster, cluster
		n.disk.journal.PutCluster(cluster)
		n.noteRetired()
	}
}

func (n *Node) noteRetired() {
	for _, member := range n.cluster.Members {
		if id := meta.NodeID(member.Id); member.State == wire.Member_RETIRED && id != n.id {
			p := n.peers.get(id)
			if p.retired = true; p.inTouch(n.ticks) {
				n.setDown(p, "it is retired")
			}
			p.down = true
		}
	}
}

// idGrant is a run of shard ids that nobody else has.
type idGrant struct {
	first meta.ShardID
	count int
}

// idCalls is this node's calls on the system shard's counter. One that is repeated only leaves some ids unused.
type idCalls struct {
	open []*idCall
	made uint32
}

type idCall struct {
	id      uint64
	replica *replica
	split   *request
	count   int
	sent    tick
}

func (n *Node) askForIDs(r *replica, split *request, count int) {
	calls := &n.idCalls
	if slices.ContainsFunc(calls.open, func(call *idCall) bool { return call.split == split }) {
		return
	}
	calls.made++
	// The incarnation keeps a reply from before a restart from granting ids that were used then.
	call := &idCall{id: uint64(n.incarnation)<<32 | uint64(calls.made), replica: r, split: split, count: count}
	calls.open = append(calls.open, call)
	n.sendIDCall(call)
}

func (n *Node) sendIDCall(call *idCall) {
	add := &api.Write{Kind: api.Write_ADD, Key: []byte(meta.ShardCounterKey), Delta: int64(call.count)}
	if leader, _ := n.systemLeader(); leader != 0 {
		call.sent = n.ticks
		frame := n.out.frame(leader, LogLane, 0)
		frame.Requests = append(frame.Requests, systemWrite(call.id, add))
	}
}

func (n *Node) tickIDCalls() {
	calls := &n.idCalls
	calls.open = slices.DeleteFunc(calls.open, func(call *idCall) bool { return call.split.answered })
	for _, call := range calls.open {
		if call.sent == 0 || n.ticks-call.sent > failureTicks {
			n.sendIDCall(call)
		}
	}
}

func (n *Node) onIDReply(reply *api.Reply) {
	calls := &n.idCalls
	i := slices.IndexFunc(calls.open, func(call *idCall) bool { return call.id == reply.Id })
	if i < 0 {
		return
	}
	call := calls.open[i]
	if len(reply.Results) != 1 || reply.Results[0].Outcome != api.Outcome_OK {
		call.sent = 0
		return
	}
	calls.open = slices.Delete(calls.open, i, i+1)
	call.split.shardIDs = idGrant{first: meta.ShardID(reply.Results[0].Sum) - meta.ShardID(call.count) + 1, count: call.count}
	n.touch(call.replica)
}
