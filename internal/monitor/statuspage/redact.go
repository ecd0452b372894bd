package statuspage

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/monitor/survey"
)

// hiddenKey stands for every boundary on the page of a viewer who may see no keys.
var hiddenKey = []byte("(hidden)")

// withoutKeys copies a chart. It lists what it keeps of a shard, so that a field which is added later stays out.
func withoutKeys(chart survey.Chart) survey.Chart {
	plots := make([]survey.Segment, len(chart.Segments))
	for i, plot := range chart.Segments {
		plot.Start, plot.End = hide(plot.Start), hide(plot.End)
		if shard := plot.Shard; shard != nil {
			d := shard.Route.Shard
			keyless := &api.Descriptor{Id: d.Id, Voters: d.Voters, Outgoing: d.Outgoing, Learners: d.Learners, Leaving: d.Leaving, Absorbing: d.Absorbing}
			plot.Shard = &api.ShardStatus{Route: &api.Route{Shard: keyless, Leader: shard.Route.Leader}, Bytes: shard.Bytes, Load: shard.Load}
		}
		plots[i] = plot
	}
	chart.Segments = plots
	return chart
}

// hide leaves the ends of the key space as they are.
func hide(boundary []byte) []byte {
	if len(boundary) == 0 {
		return nil
	}
	return hiddenKey
}
