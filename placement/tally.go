package placement

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// tally is the nodes, and what each will hold.
type tally struct {
	// nodes lists the nodes that are not retired. byID also gets each retired node that a shard names.
	nodes []*node
	byID  map[meta.NodeID]*node
	zones []*zone
}

// zone is a failure domain.
type zone struct {
	// nodes lists the zone's nodes that are not gone.
	nodes []*node
}

// node is a machine as one pass sees it.
type node struct {
	Node
	// index is the node's place in tally.nodes, or -1 if it is retired.
	index int
	zone  *zone
	// gone says that its replicas must go elsewhere: it is leaving, retired, or has been down for too long.
	gone bool
	// named says that some descriptor or order names it.
	named bool
	// peers says, by index, which nodes it shares a shard with.
	peers []bool

	// groups is the users' shards that it held when the pass began.
	groups                   []*group
	replicas, bytes, leaders usage
	load                     int
	// uncounted says that bytes is too low, after a split.
	uncounted bool
	// offers remembers which of its groups could go to each zone.
	offers map[*zone][]*group

	// sending and receiving are the weight of its moves in flight, and quickOrders counts its other orders.
	sending, receiving int64
	quickOrders        int
	// arriving and departing are the bytes that Free does not show yet.
	arriving, departing int64
}

// newTally groups the nodes into zones. They hold nothing until the shards are added.
func newTally(cluster Cluster) tally {
	t := tally{byID: make(map[meta.NodeID]*node, len(cluster.Nodes))}
	zones := make(map[string]*zone)
	for i, described := range cluster.Nodes {
		z := zones[described.Zone]
		if z == nil {
			z = new(zone)
			zones[described.Zone] = z
			t.zones = append(t.zones, z)
		}
		n := &node{Node: described, index: i, zone: z, peers: make([]bool, len(cluster.Nodes))}
		n.gone = n.Leaving || n.DownFor > 0 && n.DownFor >= cluster.Settings.RepairAfter
		if !n.gone {
			z.nodes = append(z.nodes, n)
		}
		t.nodes = append(t.nodes, n)
		t.byID[n.ID] = n
	}
	return t
}

// node finds a node that a shard names, or returns nil for the id 0.
func (t *tally) node(id meta.NodeID) *node {
	if id == 0 {
		return nil
	}
	n := t.byID[id]
	if n == nil {
		n = &node{Node: Node{ID: id, DownFor: 1}, index: -1, gone: true}
		t.byID[id] = n
	}
	n.named = true
	return n
}

func (t *tally) where(wanted func(*node) bool) []*node {
	return slices.DeleteFunc(slices.Clone(t.nodes), func(n *node) bool { return !wanted(n) })
}

func (n *node) id() meta.NodeID {
	if n == nil {
		return 0
	}
	return n.ID
}

func (n *node) live() bool { return n.DownFor == 0 }

// active reports whether the node is up and means to stay up, as it must to be given anything.
func (n *node) active() bool { return n.live() && !n.gone && !n.Draining }

// away reports whether the node is down, or about to be, but expected back.
func (n *node) away() bool { return !n.gone && !n.active() }

// addPeers notes that the node shares a shard with others, and so exchanges heartbeats with them.
func (n *node) addPeers(others []*node) {
	for _, other := range others {
		if n.index >= 0 && other.index >= 0 {
			n.peers[other.index] = true
		}
	}
}

// countReplica counts a replica in (+1) or out (-1).
func (n *node) countReplica(g *group, sign int) {
	if g.ID != meta.SystemShard {
		n.replicas.amount += float64(sign)
		n.bytes.amount += float64(int64(sign) * g.Bytes)
	}
}

// countLeader counts a leadership in (+1) or out (-1).
func (n *node) countLeader(g *group, sign int) {
	if g.ID != meta.SystemShard && g.reachable {
		n.leaders.amount += float64(sign)
		n.load += sign * g.load
	}
}
