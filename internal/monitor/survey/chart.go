package survey

import (
	"bytes"
	"context"
	"slices"

	"github.com/shardd/shardd/api"
)

// Chart is a survey of the whole cluster, with a verdict on each part of the key space.
type Chart struct {
	Nodes  []*api.NodeStatus
	Health *api.Health
	// Segments cover all users' keys, in order.
	Segments []Segment
}

// Segment is a shard, or a range of keys that no live node holds.
type Segment struct {
	Start, End []byte
	// Shard is nil for such a range.
	Shard *api.ShardStatus
	// Available says that the shard has a leader and a live majority, and Whole that it is not under-replicated.
	Available, Whole bool
	// Unknown marks a range without a Shard that may be on a live node which could not be asked.
	Unknown bool
}

// Chart surveys the whole cluster for the status page.
func (s *Surveyor) Chart(ctx context.Context) (Chart, error) {
	found, err := s.survey(ctx, &api.SurveyRequest{})
	if err != nil {
		return Chart{}, err
	}
	return ChartOf(found, int(s.book.View().Record.Settings.Replicas)), nil
}

// ChartOf judges the shards of a whole survey by the number of replicas that each should have.
func ChartOf(found *api.SurveyResponse, replicas int) Chart {
	chart := Chart{Nodes: found.Nodes, Health: found.Health, Segments: make([]Segment, 0, len(found.Shards))}
	c := healthCheck{nodes: indexNodes(found.Nodes), replicas: replicas, health: &api.Health{}}
	for _, shard := range found.Shards {
		if !isSystem(shard) {
			segment := Segment{Start: shard.Route.Shard.Start, End: shard.Route.Shard.End, Shard: shard}
			segment.Available, segment.Whole = c.examine(shard)
			chart.Segments = append(chart.Segments, segment)
		}
	}
	if missing := gaps(found.Shards); len(missing) > 0 {
		for _, gap := range missing {
			chart.Segments = append(chart.Segments, Segment{Start: []byte(gap.Start), End: []byte(gap.End), Unknown: c.nodes.anyUnreached()})
		}
		slices.SortFunc(chart.Segments, func(a, b Segment) int { return bytes.Compare(a.Start, b.Start) })
	}
	return chart
}
