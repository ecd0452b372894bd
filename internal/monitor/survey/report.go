package survey

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/version"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store/pebbledb"
)

// pageShards is how many shards one visit to the loop describes: about a millisecond's work.
const pageShards = 2048

// Reporter answers other nodes' surveys.
type Reporter struct {
	Inbox  *loop.Inbox
	Pool   *peer.Pool
	Engine *pebbledb.Engine
}

// Report implements that call of wire.PeerServer. The first page has the node's own status, and the later ones its shards.
func (r *Reporter) Report(request *api.SurveyRequest, stream wire.Peer_ReportServer) error {
	ctx := stream.Context()
	if peer.IntendedNode(ctx) == 0 {
		return status.Error(codes.FailedPrecondition, "only a member can report")
	}
	page, err := loop.Ask(ctx, r.Inbox, func(n *node.Node) *wire.ReportPage { return firstPage(n, request) })
	if err != nil {
		return err
	}
	if page == nil {
		return status.Error(codes.Unavailable, "the node's disk is stalled")
	}
	space := r.Engine.Space()
	page.Node.FreeBytes, page.Node.CapacityBytes, page.Node.ReserveBytes = space.Free, space.Capacity, space.Reserve
	if !isForOneShard(request) {
		page.Node.UsedBytes = r.Engine.Used()
	}
	page.Node.Version = version.String()
	page.Node.SentBytes = r.Pool.SentBytes()
	if err := stream.Send(page); err != nil || isForOneShard(request) {
		return err
	}

	for from := ""; ; {
		shards, err := loop.Ask(ctx, r.Inbox, func(n *node.Node) []*api.ShardStatus { return n.Shards(from, pageShards) })
		if err != nil || len(shards) == 0 {
			return err
		}
		if err := stream.Send(&wire.ReportPage{Shards: shards}); err != nil {
			return err
		}
		from = string(shards[len(shards)-1].Route.Shard.End)
		if from == "" {
			return nil
		}
	}
}

// isForOneShard reports whether a survey asks for one shard only.
func isForOneShard(request *api.SurveyRequest) bool {
	return request.Shard != 0 || len(request.Key) > 0
}

// firstPage has the node's status, and the one shard asked for or else the system shard. It is nil if the disk has
// stalled.
func firstPage(n *node.Node, request *api.SurveyRequest) *wire.ReportPage {
	stats := n.Stats()
	if stats.Stalled {
		return nil
	}
	page := &wire.ReportPage{Node: &api.NodeStatus{
		Elections: stats.Elections, Full: stats.DiskFull, Unheard: meta.Convert[uint32](stats.Unheard), Time: int64(n.Time()),
		ClockLeap: stats.Clocks.Leap.Microseconds(), LeapHold: stats.Clocks.LeapHold.Microseconds(),
		ClockError: stats.Clocks.MachineError.Microseconds(), RevisionLead: stats.Clocks.RevisionLead.Microseconds(),
	}}
	if !isForOneShard(request) {
		oldest := n.GC().Oldest()
		page.Node.OldestRevision, page.Node.OldestTime = int64(oldest), int64(n.TimeOf(oldest))
	}
	if key := string(request.Key); key != "" {
		if next := n.Shards(key, 1); len(next) > 0 && meta.DescriptorFrom(next[0].Route.Shard).Range.Contains(key) {
			page.Shards = next
		}
	} else if shard := n.Shard(max(meta.ShardID(request.Shard), meta.SystemShard)); shard != nil {
		page.Shards = []*api.ShardStatus{shard}
	}
	return page
}
