// Package survey finds out what state a cluster is in, by asking every member what it holds.
package survey

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/peer"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// A node is down if its first page takes longer than firstPageTimeout, or a later one than pageTimeout.
	firstPageTimeout = time.Second
	pageTimeout      = 5 * time.Second
	// racePause is the wait before a survey whose reports disagree is taken once more.
	racePause = 20 * time.Millisecond
)

// Take surveys the members and passes the result to send, in responses of bounded size.
func Take(ctx context.Context, pool *peer.Pool, members []*wire.Member, request *api.SurveyRequest, send func(*api.SurveyResponse) error) error {
	nodes := make([]*api.NodeStatus, len(members))
	for i, member := range members {
		nodes[i] = &api.NodeStatus{Id: member.Id, Address: member.Address, Zone: member.Zone, Live: true}
	}
	shards, raced := collect(ctx, pool, nodes, request)
	if raced && flow.Sleep(ctx, racePause) {
		shards, _ = collect(ctx, pool, nodes, request)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	response := &api.SurveyResponse{Nodes: nodes}
	if !narrow(request) {
		response.Health = assess(nodes, shards)
	}
	if len(request.Key) > 0 && len(shards) > 1 {
		// Those before the last were reported by nodes that had yet to split the key off.
		shards = shards[len(shards)-1:]
	}
	if request.Summary {
		shards = nil
	}
	size := 0
	for _, shard := range shards {
		if size >= meta.BatchBytes {
			if err := send(response); err != nil {
				return err
			}
			response, size = &api.SurveyResponse{}, 0
		}
		response.Shards = append(response.Shards, shard)
		size += shard.SizeVT()
	}
	return send(response)
}

// collect asks at once all the nodes that are not known to be down, and replaces their statuses.
func collect(ctx context.Context, pool *peer.Pool, nodes []*api.NodeStatus, request *api.SurveyRequest) (shards []*api.ShardStatus, raced bool) {
	var asking sync.WaitGroup
	var mu sync.Mutex
	seen := tally{}
	for i, known := range nodes {
		if !known.Live {
			continue
		}
		asking.Go(func() {
			nodes[i] = ask(ctx, pool, known, request, func(shard *api.ShardStatus) {
				mu.Lock()
				defer mu.Unlock()
				seen.add(meta.NodeID(known.Id), shard)
			})
		})
	}
	asking.Wait()
	live := map[meta.NodeID]bool{}
	for _, status := range nodes {
		live[meta.NodeID(status.Id)] = status.Live
	}
	return seen.shards(live)
}

// ask passes one node's shards to take, and returns its status.
func ask(ctx context.Context, pool *peer.Pool, known *api.NodeStatus, request *api.SurveyRequest, take func(*api.ShardStatus)) *api.NodeStatus {
	id, status := meta.NodeID(known.Id), &api.NodeStatus{}
	client := pool.Peer(peer.Target{Address: known.Address, Node: id, Purpose: peer.Bulk})
	err := readReport(ctx, client, request, func(page *wire.ReportPage) {
		status = cmp.Or(page.Node, status)
		for _, shard := range page.Shards {
			credit(status, id, shard)
			take(shard)
		}
	})
	if err != nil {
		status.Reset()
	}
	status.Id, status.Address, status.Zone, status.Live = known.Id, known.Address, known.Zone, err == nil
	return status
}

func readReport(ctx context.Context, client wire.PeerClient, request *api.SurveyRequest, take func(*wire.ReportPage)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timeout := time.AfterFunc(firstPageTimeout, cancel)
	defer timeout.Stop()
	stream, err := client.Report(ctx, request)
	if err != nil {
		return err
	}
	for {
		page, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		timeout.Reset(pageTimeout)
		take(page)
	}
}

// credit counts a user's shard for the node that reported it.
func credit(status *api.NodeStatus, reporter meta.NodeID, shard *api.ShardStatus) {
	if isSystem(shard) {
		return
	}
	status.Replicas++
	status.Bytes += shard.Bytes
	if meta.NodeID(shard.Route.Leader) == reporter {
		status.Leaders++
	}
}
