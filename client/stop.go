package client

import (
	"context"
	"errors"
	"net"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// StopCheck says whether some nodes can be stopped.
type StopCheck struct {
	// Safe means that every shard has a leader, and a majority of working replicas on the other nodes.
	// It holds for the moment of asking, and reserves nothing.
	Safe bool
	// Nodes are those that were meant, in order.
	Nodes []NodeID
	// Obstacles say in words why it is not safe.
	Obstacles []string
}

// CheckStop asks whether every shard would stay available if some nodes were stopped together. A name is a node's id,
// address or host, or a zone, and one that is none of these is an [ErrInvalid]. Any user may ask, even one with no grant.
func (a *Admin) CheckStop(ctx context.Context, names ...string) (StopCheck, error) {
	target := func(name string) *api.CheckStopRequest_Target {
		return &api.CheckStopRequest_Target{Name: []byte(name)}
	}
	request := &api.CheckStopRequest{Targets: mapped(names, target)}
	response, err := a.conn.Admin.CheckStop(ctx, request)
	if errors.Is(err, ErrInvalid) {
		if resolved := resolveTargets(ctx, request.Targets); resolved {
			response, err = a.conn.Admin.CheckStop(ctx, request)
		}
	}
	if err != nil {
		return StopCheck{}, err
	}
	return StopCheck{Safe: response.Safe, Nodes: meta.Convert[NodeID](response.Nodes), Obstacles: response.Obstacles}, nil
}

// resolveTargets adds the addresses that names stand for on this machine, and reports whether there are any.
func resolveTargets(ctx context.Context, targets []*api.CheckStopRequest_Target) (resolved bool) {
	for _, target := range targets {
		host, port, err := net.SplitHostPort(string(target.Name))
		if err != nil {
			continue
		}
		addresses, _ := net.DefaultResolver.LookupHost(ctx, host) // a name that does not resolve matches no node
		for _, address := range addresses {
			target.Addresses = append(target.Addresses, net.JoinHostPort(address, port))
			resolved = true
		}
	}
	return resolved
}
