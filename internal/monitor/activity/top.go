package activity

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
)

const (
	defaultSpan = 10 * time.Second
	// askTimeout is how long a node has to answer before it counts as silent.
	askTimeout = 2 * time.Second
)

// Top asks every member what its callers have cost, and adds the answers up. The error is a gRPC status.
func Top(ctx context.Context, view *peer.View, pool *peer.Pool, request *api.TopRequest) (*api.TopResponse, error) {
	if _, _, err := parse(request); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	members := slices.Sorted(slices.Values(view.Serving()))
	answers := make([]*api.TopResponse, len(members))
	var asking sync.WaitGroup
	for i, id := range members {
		asking.Go(func() { answers[i], _ = pool.Peer(view.Target(id, peer.Bulk)).Usage(ctx, request) })
	}
	asking.Wait()

	var all sums
	var silent []uint32
	for i, answer := range answers {
		if answer == nil {
			silent = append(silent, uint32(members[i]))
			continue
		}
		all.span = max(all.span, time.Duration(answer.SpanMs)*time.Millisecond)
		all.users.addProto(answer.Users)
		all.hosts.addProto(answer.Hosts)
		all.connections.addProto(answer.Connections)
		all.prefixes.addProto(answer.Prefixes)
	}
	response := all.proto()
	response.Silent = silent
	for _, t := range []**api.UsageTable{&response.Users, &response.Hosts, &response.Connections, &response.Prefixes} {
		*t = Leading(*t, request.Order, cmp.Or(int(request.Limit), maxRows))
	}
	return response, nil
}

// Usage implements that call of wire.PeerServer. It answers with this node's counts.
func (m *Meter) Usage(_ context.Context, request *api.TopRequest) (*api.TopResponse, error) {
	span, depth, err := parse(request)
	if err != nil {
		return nil, err
	}
	now := time.Since(m.origin)
	first := int64(max(now-span, 0) / slotLength)
	own := sums{span: now - time.Duration(first)*slotLength}
	for number := first; number <= int64(now/slotLength); number++ {
		m.addSlot(&own, number, depth)
	}
	return own.proto(), nil
}

// addSlot adds one slot to some sums, unless nothing was counted in it. The lock is taken for each slot, so that no call
// waits for the whole sum.
func (m *Meter) addSlot(to *sums, number int64, depth int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := &m.slots[number%slotCount]; s.number == number {
		to.users.addTable(&s.users)
		to.hosts.addTable(&s.hosts)
		to.connections.addTable(&s.connections)
		to.prefixes.addTable(&s.prefixes[depth-1])
	}
}

// parse checks a request, and fills in its defaults.
func parse(request *api.TopRequest) (span time.Duration, depth int, err error) {
	span, depth = time.Duration(request.Seconds)*time.Second, int(request.Depth)
	if err := meta.CheckTop(span, depth, int(request.Limit)); err != nil {
		return 0, 0, status.Error(codes.InvalidArgument, err.Error())
	}
	return cmp.Or(span, defaultSpan), cmp.Or(depth, 1), nil
}

// sums is an answer while it is being added up.
type sums struct {
	span                                time.Duration
	users, hosts, connections, prefixes sum
}

func (s *sums) proto() *api.TopResponse {
	return &api.TopResponse{
		SpanMs: max(s.span.Milliseconds(), 1), Total: s.users.total.proto(""),
		Users: s.users.proto(), Hosts: s.hosts.proto(), Connections: s.connections.proto(), Prefixes: s.prefixes.proto(),
	}
}
