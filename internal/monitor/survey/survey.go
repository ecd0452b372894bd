// Package survey finds out what state a cluster is in, by asking every member what it holds. It needs no leader and no
// system shard, so it works when the cluster does not.
//
//   - survey.go asks the members, and report.go is a member's answer.
//   - tally.go merges the answers into one list of shards.
//   - absent.go tells a node that is down from one that could not be asked.
//   - health.go finds the shards' faults, with the majority arithmetic of nodes.go. problems.go words those
//     of clocks and restores.
//   - stop.go judges whether nodes can be stopped or retired, and chart.go prepares a survey for the status page.
package survey

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// A node is missing if its first page takes longer than firstPageTimeout, or a later one than pageTimeout.
	firstPageTimeout = time.Second
	pageTimeout      = 5 * time.Second
	// heardTimeout is how much longer the first page may take from a node whose heartbeats are heard. A new connection
	// with TLS needs four round trips for it.
	heardTimeout = 3 * time.Second
	// racePause is the wait before a second pass over a cluster that was caught in the middle of a change.
	racePause = 20 * time.Millisecond
	// maxWhole bounds the surveys of all shards that a node takes at once, as each holds a report of every shard.
	maxWhole = 4
)

// Surveyor takes a member's surveys.
type Surveyor struct {
	book *peer.AddressBook
	pool *peer.Pool
	// cluster gives the node's own connection, or nil until it has one.
	cluster func() *kv.Conn
	// whole has a slot for each survey of all shards that may run.
	whole *semaphore.Weighted
}

// NewSurveyor makes a surveyor of the members in a book.
func NewSurveyor(book *peer.AddressBook, pool *peer.Pool, cluster func() *kv.Conn) *Surveyor {
	return &Surveyor{book: book, pool: pool, cluster: cluster, whole: semaphore.NewWeighted(maxWhole)}
}

// Take surveys the members and passes the result to send, in responses of bounded size. The first has all but the later
// shards.
func (s *Surveyor) Take(ctx context.Context, request *api.SurveyRequest, send func(*api.SurveyResponse) error) error {
	whole, err := s.survey(ctx, request)
	if err != nil {
		return err
	}
	shards, response := whole.Shards, whole
	response.Shards = nil
	size := 0
	for _, shard := range shards {
		if size >= meta.BatchBytes {
			if err := send(response); err != nil {
				return err
			}
			response = &api.SurveyResponse{}
			size = 0
		}
		response.Shards = append(response.Shards, shard)
		size += shard.SizeVT()
	}
	return send(response)
}

// survey asks the members, twice if the first pass caught a change in progress, and judges what they report.
func (s *Surveyor) survey(ctx context.Context, request *api.SurveyRequest) (*api.SurveyResponse, error) {
	if !isForOneShard(request) {
		if err := s.whole.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer s.whole.Release(1)
	}
	view := s.book.View()
	nodes := presumeLive(view.Members)
	shards := s.collect(ctx, view, nodes, request)
	if needsSecondPass(shards, isForOneShard(request)) && flow.Sleep(ctx, racePause) {
		shards = combine(shards, s.collect(ctx, view, nodes, request), nodes)
	}
	response, replicas := &api.SurveyResponse{Nodes: nodes}, int(view.Record.Settings.Replicas)
	if !isForOneShard(request) {
		creditAbsent(nodes, shards)
		response.Health = assess(nodes, shards, replicas)
		response.Health.Etcd = view.Record.Etcd
		response.Health.Version = view.Record.VersionInForce()
		response.Health.NotUpgraded = meta.Convert[uint32](view.Record.NotUpgraded())
		response.Health.Problems = append(response.Health.Problems, s.restoreProblems(ctx, nodes, shards)...)
	}
	if request.Departing != 0 {
		response.Departure = departureOf(meta.NodeID(request.Departing), nodes, shards, replicas)
	}
	if len(request.Key) > 0 && len(shards) > 1 {
		// The shards before the last were reported by nodes that had yet to split the key off.
		shards = shards[len(shards)-1:]
	}
	if !request.Summary {
		response.Shards = shards
	}
	return response, ctx.Err()
}

// memberships translates a member's state for clients. A state that is not listed gives ACTIVE.
var memberships = map[wire.Member_State]api.NodeStatus_Membership{
	wire.Member_LEAVING: api.NodeStatus_LEAVING, wire.Member_RETIRED: api.NodeStatus_RETIRED,
}

// presumeLive takes every member that is not retired for live, until it has been asked.
func presumeLive(members []*wire.Member) []*api.NodeStatus {
	nodes := make([]*api.NodeStatus, len(members))
	for i, m := range members {
		nodes[i] = &api.NodeStatus{
			Id: m.Id, Address: m.Address, Zone: m.Zone, Membership: memberships[m.State], Live: m.State != wire.Member_RETIRED,
		}
	}
	return nodes
}

// collect is one pass of a survey. It asks at once all the nodes that have not yet failed to answer, replaces their
// statuses in nodes, and returns the shards that they report.
func (s *Surveyor) collect(ctx context.Context, view *peer.View, nodes []*api.NodeStatus, request *api.SurveyRequest) []*api.ShardStatus {
	var mu sync.Mutex
	seen, reported := tally{}, map[meta.NodeID]bool{}
	askEach := func(ids []meta.NodeID, timeout time.Duration) {
		var asking sync.WaitGroup
		for i, known := range nodes {
			id := meta.NodeID(known.Id)
			if !slices.Contains(ids, id) {
				continue
			}
			asking.Go(func() {
				nodes[i] = ask(ctx, s.pool, known, request, timeout, func(shard *api.ShardStatus) {
					mu.Lock()
					defer mu.Unlock()
					seen.add(id, shard)
					reported[id] = true
				})
			})
		}
		asking.Wait()
	}
	var asked []meta.NodeID
	for _, n := range nodes {
		if answered(n) {
			asked = append(asked, meta.NodeID(n.Id))
		}
	}
	askEach(asked, firstPageTimeout)
	// Only a node that is known to be alive gets longer, so that one which is dead or frozen does not hold up the survey.
	heard := s.listenForMissing(ctx, view, indexNodes(nodes), asked)
	askEach(slices.DeleteFunc(slices.Clone(heard), func(id meta.NodeID) bool { return reported[id] }), heardTimeout)
	indexNodes(nodes).markUnreached(heard)
	return seen.shards(indexNodes(nodes))
}

// ask passes one node's shards to take, and returns the node's status. timeout is for the first page.
func ask(
	ctx context.Context, pool *peer.Pool, known *api.NodeStatus, request *api.SurveyRequest,
	timeout time.Duration, take func(*api.ShardStatus),
) *api.NodeStatus {
	id, status := meta.NodeID(known.Id), &api.NodeStatus{}
	client := pool.Peer(peer.Target{Address: known.Address, Node: id, Purpose: peer.Bulk})
	open := func(ctx context.Context) (wire.Peer_ReportClient, error) { return client.Report(ctx, request) }
	err := peer.Receive(ctx, timeout, pageTimeout, open, func(page *wire.ReportPage) {
		status = cmp.Or(page.Node, status)
		for _, shard := range page.Shards {
			credit(status, id, shard)
			take(shard)
		}
	})
	if err != nil {
		status.Reset()
	}
	status.Id, status.Address, status.Zone, status.Membership = known.Id, known.Address, known.Zone, known.Membership
	status.Live = err == nil
	return status
}

// credit adds a shard to the totals of a node that holds a replica of it. The system shard does not count.
func credit(status *api.NodeStatus, reporter meta.NodeID, shard *api.ShardStatus) {
	if isSystem(shard) {
		return
	}
	status.Replicas++
	status.Bytes += shard.Bytes
	if meta.NodeID(shard.Route.Leader) == reporter {
		status.Leaders++
		status.Load += uint64(shard.Load)
	}
}

// creditAbsent gives each node that did not answer the totals of the shards that the others say it holds. The totals are
// marked as partial if some keys are on no node that answered, or if the node may be serving behind a partition.
func creditAbsent(nodes []*api.NodeStatus, shards []*api.ShardStatus) {
	known, partial := indexNodes(nodes), len(gaps(shards)) > 0 || cutOff(nodes)
	for _, n := range nodes {
		n.Partial = partial && !answered(n) && n.Membership != api.NodeStatus_RETIRED
	}
	for _, shard := range shards {
		for _, replica := range meta.DescriptorFrom(shard.Route.Shard).Replicas() {
			if status := known[replica.Node()]; status != nil && !answered(status) {
				credit(status, replica.Node(), shard)
			}
		}
	}
}
