package statuspage

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/survey"
)

// listed is how many moves, and how many busy shards, the page names.
const listed = 6

// surveyed is one survey, made ready for any number of viewers.
type surveyed struct {
	at       time.Time
	segments []survey.Segment
	overview overview
	// loads, sizes and states have an item for each segment, and are all that drawing a map walks.
	loads, sizes []int64
	states       []state
	// keyless gives the same survey for the viewers who may see no keys.
	keyless func() *surveyed
}

// overview is the part of a report that is the same for all viewers.
type overview struct {
	Healthy         bool       `json:"healthy"`
	Problems        []string   `json:"problems,omitempty"`
	Shards          uint32     `json:"shards"`
	Unavailable     uint32     `json:"unavailable"`
	UnderReplicated uint32     `json:"under_replicated"`
	CanLose         uint32     `json:"can_lose"`
	Bytes           int64      `json:"bytes"`
	UnknownRanges   uint32     `json:"unknown_ranges"`
	CutOff          bool       `json:"cut_off"`
	Nodes           []nodeInfo `json:"nodes"`
	// Changing counts the moves and merges in progress, of which Changes has the first few.
	Changing int         `json:"changing"`
	Changes  []change    `json:"changes,omitempty"`
	Busiest  []shardInfo `json:"busiest,omitempty"`
}

// nodeInfo is one row of the table of nodes.
type nodeInfo struct {
	ID       string `json:"id"`
	Address  string `json:"address"`
	Zone     string `json:"zone"`
	Version  string `json:"version"`
	Live     bool   `json:"live"`
	Leaving  bool   `json:"leaving"`
	Full     bool   `json:"full"`
	Replicas uint32 `json:"replicas"`
	Leaders  uint32 `json:"leaders"`
	Bytes    int64  `json:"bytes"`
	Free     int64  `json:"free"`
	Capacity int64  `json:"capacity"`
	// Without Answered, only Replicas and Bytes are known. Partial makes those lower bounds.
	Answered bool `json:"answered"`
	Partial  bool `json:"partial"`
}

// change is a move or a merge. A move may lack either end.
type change struct {
	Shard shardInfo `json:"shard"`
	Step  string    `json:"step"`
	From  string    `json:"from,omitempty"`
	To    string    `json:"to,omitempty"`
}

// prepare works out all that viewers share, so that each request costs little.
func prepare(chart survey.Chart) *surveyed {
	health, count := chart.Health, len(chart.Segments)
	s := &surveyed{
		at: time.Now(), segments: chart.Segments, loads: make([]int64, count), sizes: make([]int64, count), states: make([]state, count),
		overview: overview{
			Healthy: health.Healthy, Problems: health.Problems, Shards: health.Shards, Unavailable: health.Unavailable,
			UnderReplicated: health.UnderReplicated, CanLose: health.CanLose, UnknownRanges: health.UnknownRanges, CutOff: health.CutOff,
		},
	}
	o := &s.overview
	for _, n := range chart.Nodes {
		if n.Membership != api.NodeStatus_RETIRED {
			o.Nodes = append(o.Nodes, describeNode(n))
		}
	}
	var busiest []int
	for i, segment := range chart.Segments {
		s.loads[i], s.sizes[i] = int64(segment.Shard.GetLoad()), segment.Shard.GetBytes()
		s.states[i] = stateOf(segment)
		o.Bytes += s.sizes[i]
		if changing(segment) {
			o.Changing++
			if o.Changing <= listed {
				o.Changes = append(o.Changes, s.describeChange(i))
			}
		}
		if s.loads[i] > 0 {
			busiest = append(busiest, i)
		}
	}
	slices.SortStableFunc(busiest, func(a, b int) int { return int(s.loads[b] - s.loads[a]) })
	for _, i := range busiest[:min(listed, len(busiest))] {
		o.Busiest = append(o.Busiest, s.describeShard(i))
	}
	label(s, o.Busiest, func(shard *shardInfo) *shardInfo { return shard })
	label(s, o.Changes, func(c *change) *shardInfo { return &c.Shard })
	return s
}

// label gives the shard in each row of a list a short name that tells it from the others.
func label[Row any](s *surveyed, rows []Row, shardOf func(*Row) *shardInfo) {
	starts := make([]string, len(rows))
	for i := range rows {
		starts[i] = string(s.segments[shardOf(&rows[i]).Place].Start)
	}
	for i := range rows {
		shardOf(&rows[i]).Label = distinguish(starts[i], starts)
	}
}

func describeNode(n *api.NodeStatus) nodeInfo {
	return nodeInfo{
		ID: meta.NodeID(n.Id).String(), Address: text(n.Address), Zone: text(n.Zone), Version: text(n.Version),
		Live: n.Live, Leaving: n.Membership == api.NodeStatus_LEAVING, Replicas: n.Replicas, Leaders: n.Leaders,
		Full: n.Full, Bytes: n.Bytes, Free: n.FreeBytes, Capacity: n.CapacityBytes, Answered: n.Live && !n.Unreached, Partial: n.Partial,
	}
}

// changing reports whether a shard is in a move or a merge. A merge counts at its left shard.
func changing(segment survey.Segment) bool {
	d := segment.Shard.GetRoute().GetShard()
	return len(d.GetLearners())+len(d.GetOutgoing()) > 0 || d.GetAbsorbing() != nil
}

// describeChange tells which step the move or merge of a segment's shard has reached.
func (s *surveyed) describeChange(i int) change {
	d := meta.DescriptorFrom(s.segments[i].Shard.Route.Shard)
	c := change{Shard: s.describeShard(i), Step: "merging"}
	if d.Moving() && d.Leaving != 0 {
		c.From = d.Leaving.Node().String()
	}
	switch {
	case len(d.Learners) > 0:
		c.Step, c.To = "copying", d.Learners[0].Node().String()
	case len(d.Outgoing) > 0:
		c.Step = "switching"
		if i := slices.IndexFunc(d.Voters, func(id meta.ReplicaID) bool { return !slices.Contains(d.Outgoing, id) }); i >= 0 {
			c.To = d.Voters[i].Node().String()
		}
	}
	return c
}
