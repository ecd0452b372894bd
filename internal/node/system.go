package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/shard"
	"github.com/shardd/shardd/internal/wire"
)

func (n *Node) leadsSystem() bool {
	r := n.replica(meta.SystemShard)
	return r != nil && r.leads()
}

func (n *Node) isMember(id meta.NodeID) bool {
	return slices.ContainsFunc(n.cluster.Members, func(m *wire.Member) bool { return meta.NodeID(m.Id) == id })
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
	asked := &api.Request{
		Id: call.id, Shard: uint64(meta.SystemShard),
		Op: &api.Request_Writes{Writes: &api.Writes{Writes: []*api.Write{add}}},
	}
	if n.leadsSystem() {
		call.sent = n.ticks
		n.dispatch(&request{Request: asked, peer: n.id, arrived: n.ticks})
		return
	}
	for _, p := range n.peers.all {
		if p.leadsSystem && !p.down {
			call.sent = n.ticks
			frame := n.out.frame(p.id, LogLane, 0)
			frame.Requests = append(frame.Requests, asked)
		}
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
