package statuspage

import (
	"cmp"
	"slices"
	"sort"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/survey"
)

const (
	// maxCells bounds a map, however many shards it shows. Only a map of up to maxLabelled cells has room for keys.
	maxCells    = 4096
	maxLabelled = 120
)

// state is the condition of a shard or a cell, as a digit. The worst is the highest.
type state byte

const (
	healthy state = '0' + iota
	moving
	underReplicated
	unavailable
	unknown
)

func stateOf(segment survey.Segment) state {
	switch {
	case segment.Unknown:
		return unknown
	case !segment.Available:
		return unavailable
	case !segment.Whole:
		return underReplicated
	case changing(segment):
		return moving
	default:
		return healthy
	}
}

// viewport is what a viewer looks at: count shards from a place in key order, or all shards if count is 0.
type viewport struct {
	from, count int
	// cells is the most that the viewer has room for.
	cells int
	// bySize colours the map by the shards' sizes instead of their loads.
	bySize bool
	// key is a key to find, as it was typed.
	key string
	// mayNotFind says that the viewer asked to find a key, but may see no keys.
	mayNotFind bool
}

// bounds gives the places that a viewport covers, moved onto the map if merges have shortened that.
func (v viewport) bounds(shards int) (from, to int) {
	count := min(cmp.Or(v.count, shards), shards)
	from = min(v.from, shards-count)
	return from, from + count
}

// keyMap is a stretch of the key space in cells of PerCell shards.
type keyMap struct {
	From    int    `json:"from"`
	Count   int    `json:"count"`
	PerCell int    `json:"per_cell"`
	Start   string `json:"start"`
	End     string `json:"end"`
	// Values has each cell's highest load or size, and States its worst state.
	Values []int64 `json:"values"`
	States string  `json:"states"`
	// Top is the highest value of all shards, so that colours keep their meaning at any zoom.
	Top    int64    `json:"top"`
	Labels []string `json:"labels,omitempty"`
	// Partial says that some figures of the stretch are not known. PartialCells lists such cells, if the cells have
	// labels.
	Partial      bool  `json:"partial,omitempty"`
	PartialCells []int `json:"obscure,omitempty"`
	// Found is the shard that holds Sought, the key that was asked for. Or else NotSought says why the key was not looked
	// for.
	Found     *shardInfo `json:"found,omitempty"`
	Sought    string     `json:"sought,omitempty"`
	NotSought string     `json:"not_sought,omitempty"`
}

// draw makes the map that a viewport shows.
func (s *surveyed) draw(v viewport) *keyMap {
	from, to := v.bounds(len(s.segments))
	values, cells := s.loads, min(cmp.Or(v.cells, maxCells), maxCells)
	if v.bySize {
		values = s.sizes
	}
	m := &keyMap{
		From: from, Count: to - from, PerCell: (to - from + cells - 1) / cells, Top: slices.Max(values),
		Start: text(s.segments[from].Start), End: text(s.segments[to-1].End), Partial: s.partial(from, to),
	}
	var states []byte
	for first := from; first < to; first += m.PerCell {
		end := min(first+m.PerCell, to)
		m.Values = append(m.Values, slices.Max(values[first:end]))
		states = append(states, byte(slices.Max(s.states[first:end])))
		if m.Count <= maxLabelled {
			if s.partial(first, end) {
				m.PartialCells = append(m.PartialCells, len(m.Labels))
			}
			m.Labels = append(m.Labels, text(s.segments[first].Start))
		}
	}
	m.States = string(states)
	if v.key != "" {
		s.find(v.key, m)
	}
	if v.mayNotFind {
		m.NotSought = "To find a key, open this page with an admin's certificate."
	}
	return m
}

// find adds to a map the shard that holds a key.
func (s *surveyed) find(typed string, m *keyMap) {
	key, ok := parseKey(typed)
	if !ok {
		m.NotSought = quotingAdvice
		return
	}
	place := sort.Search(len(s.segments), func(i int) bool { return string(s.segments[i].Start) > key }) - 1
	m.Found, m.Sought = new(s.describeShard(place)), text(key)
}

// partial reports whether the figures of some segments are not all known: no node that answered holds one of them, or one
// may be serving behind a partition.
func (s *surveyed) partial(from, to int) bool {
	unknown := func(segment survey.Segment) bool {
		return segment.Shard == nil || s.overview.CutOff && !segment.Available
	}
	return (s.overview.UnknownRanges > 0 || s.overview.CutOff) && slices.ContainsFunc(s.segments[from:to], unknown)
}

// stretch is the details of some neighbouring shards.
type stretch struct {
	Count int    `json:"count"`
	Start string `json:"start"`
	End   string `json:"end"`
	Load  int64  `json:"load"`
	Bytes int64  `json:"bytes"`
	// Partial makes those three figures lower bounds.
	Partial bool `json:"partial,omitempty"`
	// Notable is the shard in the worst state and, of those, the busiest.
	Notable shardInfo `json:"notable"`
}

// describe sums up the shards of a viewport, which is one cell of a map.
func (s *surveyed) describe(v viewport) stretch {
	from, to := v.bounds(len(s.segments))
	all, notable := stretch{Count: to - from, Start: text(s.segments[from].Start), End: text(s.segments[to-1].End)}, from
	for i := from; i < to; i++ {
		all.Load += s.loads[i]
		all.Bytes += s.sizes[i]
		if cmp.Or(cmp.Compare(s.states[i], s.states[notable]), cmp.Compare(s.loads[i], s.loads[notable])) > 0 {
			notable = i
		}
	}
	all.Notable = s.describeShard(notable)
	all.Partial = s.partial(from, to)
	return all
}

// shardInfo describes one segment. It has no ID if the segment's keys are on no node that answered.
type shardInfo struct {
	ID       meta.ShardID `json:"id,omitempty"`
	Place    int          `json:"place"`
	Start    string       `json:"start"`
	End      string       `json:"end"`
	State    string       `json:"state"`
	Leader   string       `json:"leader,omitempty"`
	Replicas []string     `json:"replicas,omitempty"`
	Learners []string     `json:"learners,omitempty"`
	Partial  bool         `json:"partial,omitempty"`
	Load     int64        `json:"load"`
	Bytes    int64        `json:"bytes"`
	Hottest  string       `json:"hottest,omitempty"`
	// Label is Start, abridged to tell it from the others in a list.
	Label string `json:"label,omitempty"`
}

func (s *surveyed) describeShard(i int) shardInfo {
	segment := s.segments[i]
	route := segment.Shard.GetRoute()
	d := meta.DescriptorFrom(route.GetShard())
	info := shardInfo{
		ID: d.ID, Place: i, Start: text(segment.Start), End: text(segment.End), State: string(s.states[i]),
		Load: s.loads[i], Bytes: s.sizes[i], Hottest: text(segment.Shard.GetHottestKey()), Partial: s.partial(i, i+1),
	}
	if leader := route.GetLeader(); leader != 0 {
		info.Leader = meta.NodeID(leader).String()
	}
	for _, id := range d.Replicas() {
		if slices.Contains(d.Learners, id) {
			info.Learners = append(info.Learners, id.Node().String())
		} else {
			info.Replicas = append(info.Replicas, id.Node().String())
		}
	}
	return info
}
