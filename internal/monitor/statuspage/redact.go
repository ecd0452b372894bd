package statuspage

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/monitor/survey"
)

// hiddenKey stands for every boundary on the page of a viewer who may see no keys.
var hiddenKey = []byte("(hidden)")

// withoutKeys copies a chart without its keys. It lists what it keeps of a shard, so a field that is added later stays
// out.
func withoutKeys(chart survey.Chart) survey.Chart {
	segments := make([]survey.Segment, len(chart.Segments))
	for i, segment := range chart.Segments {
		segment.Start, segment.End = hide(segment.Start), hide(segment.End)
		if shard := segment.Shard; shard != nil {
			d := shard.Route.Shard
			keyless := &api.Descriptor{Id: d.Id, Voters: d.Voters, Outgoing: d.Outgoing,
				Learners: d.Learners, Leaving: d.Leaving, Absorbing: d.Absorbing}
			segment.Shard = &api.ShardStatus{Route: &api.Route{Shard: keyless, Leader: shard.Route.Leader}, Bytes: shard.Bytes, Load: shard.Load}
		}
		segments[i] = segment
	}
	chart.Segments = segments
	return chart
}

// hide replaces a boundary, unless it is an end of the key space.
func hide(boundary []byte) []byte {
	if len(boundary) == 0 {
		return nil
	}
	return hiddenKey
}
