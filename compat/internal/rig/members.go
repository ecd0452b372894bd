package rig

import (
	"context"
	"slices"

	"github.com/shardd/shardd/internal/test/processes"
)

// AwaitHealthy waits until every node serves.
func (s *Store) AwaitHealthy(ctx context.Context) error {
	if s.nodes != nil {
		if err := s.nodes.AwaitHealthy(ctx, s.Admin); err != nil {
			return err
		}
	}
	for _, url := range s.URLs() {
		if err := processes.Await(ctx, func() error { return checkHealth(ctx, url) }); err != nil {
			return err
		}
	}
	return nil
}

// Grow gives a store that was started Apart one more node, to which replicas can move. Endpoints leaves it out.
// A real etcd stays as it is.
func (s *Store) Grow(ctx context.Context) error {
	if s.nodes == nil {
		return nil
	}
	if err := s.nodes.Add(); err != nil {
		return err
	}
	s.members = append(s.members, s.nodes.Nodes[len(s.members)])
	return s.AwaitHealthy(ctx)
}

// Member counts round the store's processes.
func (s *Store) Member(i int) Member { return s.members[i%len(s.members)] }

// Counter returns the member that hands out revisions, in a store that was started Apart. Of a real etcd it returns the first.
func (s *Store) Counter(ctx context.Context) (member Member, err error) {
	if s.nodes == nil {
		return s.members[0], nil
	}
	err = processes.Await(ctx, func() error {
		shards, err := s.Admin.SystemShards(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(s.nodes.Nodes, func(node *processes.Node) bool { return node.ID == shards[0].Leader })
		if i < 0 {
			return errNoChoice
		}
		member = s.members[i]
		return nil
	})
	return member, err
}
