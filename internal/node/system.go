package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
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

// Adopt takes a copy of the cluster record within a turn, and calls synced once that or a newer one is durable.
func (n *Node) Adopt(cluster *wire.Cluster, synced func()) {
	n.adoptCluster(cluster)
	n.afterSync(synced)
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
