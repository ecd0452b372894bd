package node

import (
	"fmt"
	"strconv"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// clusterRecord takes newer copies of the cluster record, from peers, from the host and from the system shard.
// It keeps the newest on disk, so that the node can start and serve while the system shard is down.
type clusterRecord struct {
	out        *turn.Outbox
	peers      *peers.Table
	disk       *diskWriter
	heartbeats *heartbeats
}

// adopt takes a copy, which may be nil, if it is newer than the node's.
func (c *clusterRecord) adopt(cluster *wire.Cluster) {
	if cluster.GetRevision() > c.peers.Cluster().Revision {
		c.peers.SetCluster(cluster)
		c.out.AnnounceCluster(cluster)
		c.disk.journal.PutCluster(cluster)
		c.noteRetired()
	}
}

// adoptValue is adopt for what readClusterRecord returned.
func (c *clusterRecord) adoptValue(value *api.Result) {
	known := c.peers.Cluster()
	if value.GetRevision() <= known.Revision {
		return
	}
	cluster := &wire.Cluster{}
	if err := cluster.UnmarshalVT(value.Value); err != nil || cluster.Id != known.Id || cluster.Settings.GetFailureTimeoutMs() == 0 {
		c.out.Warn(meta.SystemShard, fmt.Sprintf("ignoring revision %d of the cluster record, which is malformed", value.Revision))
		return
	}
	cluster.Revision = value.Revision
	c.adopt(cluster)
}

// noteRetired gives up on the members that the record says are retired.
func (c *clusterRecord) noteRetired() {
	for _, member := range c.peers.Cluster().Members {
		id := meta.NodeID(member.Id)
		if member.State != wire.Member_RETIRED || id == c.out.Self() {
			continue
		}
		if lost := c.peers.Retire(id); lost {
			c.heartbeats.peerLost(id)
		}
	}
}

// readClusterRecord runs in a job, and gives nil for any shard but the system's.
func readClusterRecord(m *shard.Machine) *api.Result {
	if m.State().Descriptor.ID != meta.SystemShard {
		return nil
	}
	return m.Get([][]byte{[]byte(meta.ClusterKey)}, 1)[0]
}

// systemWrite is a request for one write to the system shard.
func systemWrite(id uint64, write *api.Write) *api.Request {
	writes := &api.Writes{Writes: []*api.Write{write}}
	return &api.Request{Id: id, Shard: uint64(meta.SystemShard), Op: &api.Request_Writes{Writes: writes}}
}

// systemVersions is what the system shard starts with.
func systemVersions(cluster *wire.Cluster, lastShard meta.ShardID, revision meta.Revision) []store.Version {
	return []store.Version{
		{Key: []byte(meta.ClusterKey), Value: wire.Encode(cluster), Revision: revision},
		{Key: []byte(meta.ShardCounterKey), Value: strconv.AppendUint(nil, uint64(lastShard), 10), Revision: revision},
	}
}
