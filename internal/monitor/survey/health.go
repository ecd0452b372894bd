package survey

import (
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// fault is one way in which a shard can be unhealthy. Health lists the problems in this order.
type fault int

const (
	noFault fault = iota
	unreported
	unsurveyed
	noMajority
	waitingInDoubt
	noLeader
	replicaStopped
	replicaInDoubt
	replicaDown
	replicaDownNoSpare
	linkBroken
	awaitingSnapshot
	tooFewReplicas
	tooFewNodes
	tooManyReplicas
	oneZone
	faultKinds
)

const remedy = "restart the nodes that are down, or if they are gone for good, see shardctl recover"

// wording ends the sentence that names the shards with a fault.
var wording = [faultKinds]string{
	unreported:         "on no live node; " + remedy,
	unsurveyed:         "on no node that could be asked",
	noMajority:         "without a live majority; " + remedy,
	waitingInDoubt:     "waiting for every replica, since one may have lost writes when its node crashed; " + remedy,
	noLeader:           "without a leader",
	replicaStopped:     "short of a replica, which has stopped and is to be replaced; see its node's log",
	replicaInDoubt:     "at risk until a replica, which may have lost writes when its node crashed, has caught up",
	replicaDown:        "short of a replica, whose node is down; restart it, or wait for repair-after",
	replicaDownNoSpare: "short of a replica, whose node is down; restart it, or add a node, since none is spare to take the replica",
	linkBroken:         "at risk, with replicas that do not hear each other",
	awaitingSnapshot:   "waiting for a snapshot to reach a replica",
	tooFewReplicas:     "waiting for more replicas, to have as many as the setting says",
	tooFewNodes:        "short of the replicas that the setting asks for; add a node, since none is spare to take one",
	tooManyReplicas:    "waiting to give up replicas, to have as few as the setting says",
	oneZone:            "at risk, with a majority in one zone, until a replica is moved to another",
}

// maxExamples is how many shards or nodes a sentence names.
const maxExamples = 5

// healthCheck gathers the faults of a cluster's shards.
type healthCheck struct {
	nodes nodesByID
	// targets are the nodes that may be given replicas.
	targets []*api.NodeStatus
	// replicas is the setting of that name.
	replicas int
	// zoned says that there are enough zones for no majority to lie in one.
	zoned bool
	// anyLinkBroken says that some two nodes do not hear each other. Otherwise no shard need be searched for such a pair.
	anyLinkBroken bool
	health        *api.Health
	// faults names the shards that have each fault.
	faults [faultKinds]nameList
}

// nameList counts things and keeps the names of the first few.
type nameList struct {
	count int
	names []string
}

func (l *nameList) add(name string) {
	l.count++
	if l.count <= maxExamples {
		l.names = append(l.names, name)
	}
}

// sentence says something of the list, such as "n2 and n3 are down". It gives one sentence, or none if the list is empty.
func (l *nameList) sentence(predicate string) []string {
	if l.count == 0 {
		return nil
	}
	names := l.names
	if more := l.count - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return []string{english.WordSeries(names, "and") + english.PluralWord(l.count, " is ", " are ") + predicate}
}

// assess judges a cluster by its nodes and by all its shards, which are in a tally's order. The counts are of users'
// shards, in which a gap is one unavailable shard. The rest of the verdict covers the system shard too.
func assess(nodes []*api.NodeStatus, shards []*api.ShardStatus, replicas int) *api.Health {
	c := healthCheck{
		nodes: indexNodes(nodes), targets: moveTargets(nodes), replicas: replicas, anyLinkBroken: brokenLinks(nodes).count > 0,
		health: &api.Health{CanLose: math.MaxUint32, CutOff: cutOff(nodes)},
	}
	c.zoned = c.nodes.zones() >= 3
	if hasSystem(shards) {
		c.examine(shards[0])
		shards = shards[1:]
	} else {
		c.missing(shardName(meta.SystemShard))
	}
	c.examineUsers(shards)

	var faults []string
	for kind, sufferers := range c.faults {
		faults = append(faults, sufferers.sentence(wording[kind])...)
	}
	c.health.Healthy = len(faults) == 0
	c.health.Problems = slices.Concat(nodeProblems(nodes), faults, lockProblems(c.nodes, shards))
	return c.health
}

// nodeProblems names what is wrong with the nodes themselves. That makes a cluster unhealthy only if a shard suffers from
// it.
func nodeProblems(nodes []*api.NodeStatus) []string {
	var leaving, full, filling nameList
	for _, n := range nodes {
		id := meta.NodeID(n.Id)
		if n.Membership == api.NodeStatus_LEAVING {
			leaving.add(id.String())
		}
		if name := fmt.Sprintf("%v (%s free)", id, humanize.IBytes(uint64(n.FreeBytes))); n.Full {
			full.add(name)
		} else if !hasRoom(n, 0) {
			filling.add(name)
		}
	}
	links := brokenLinks(nodes)
	return slices.Concat(absenceProblems(nodes),
		links.sentence("broken; if that lasts, check the network"),
		clockProblems(nodes),
		leaving.sentence("leaving; shardctl decommission shows how far that has got"),
		full.sentence("out of disk space, so the shards there refuse new writes; delete keys, free space, or add nodes"),
		filling.sentence("nearly out of disk space; free some, or add nodes"))
}

// examineUsers examines and counts the users' shards, and the gaps between them.
func (c *healthCheck) examineUsers(shards []*api.ShardStatus) {
	for _, gap := range gaps(shards) {
		c.missing("the range " + gap.String())
		c.health.UnknownRanges++
		c.health.Shards++
		if !c.nodes.anyUnreached() {
			c.health.Unavailable++
		}
	}
	for _, shard := range shards {
		available, whole := c.examine(shard)
		c.health.Shards++
		if !available {
			c.health.Unavailable++
		}
		if !whole {
			c.health.UnderReplicated++
		}
	}
}

// missing records a shard or a range that no node has reported.
func (c *healthCheck) missing(name string) {
	if c.nodes.anyUnreached() {
		c.faults[unsurveyed].add(name)
	} else {
		c.faults[unreported].add(name)
	}
	c.health.CanLose = 0
}

// examine records a shard's worst fault. A shard is whole if it has enough voters, each live and with its data.
func (c *healthCheck) examine(shard *api.ShardStatus) (available, whole bool) {
	desc := meta.DescriptorFrom(shard.Route.Shard)
	c.health.CanLose = min(c.health.CanLose, uint32(max(0, c.nodes.margin(shard, desc, c.anyLinkBroken))))
	if worst := c.worstFault(shard, desc); worst != noFault {
		c.faults[worst].add(shardName(desc.ID))
	}
	available = c.nodes.hasMajority(desc) && shard.Route.Leader != 0
	return available, len(desc.Voters) >= c.replicas && !slices.ContainsFunc(desc.Voters, c.nodes.unfit(shard))
}

// worstFault tries the faults from the gravest down. Learners and outgoing voters belong to a move, and count only where a
// majority needs them, or as too many.
func (c *healthCheck) worstFault(shard *api.ShardStatus, desc meta.Descriptor) fault {
	switch {
	case !c.nodes.hasMajority(desc):
		return noMajority
	case shard.Route.Leader == 0 && len(shard.InDoubt) > 0 && slices.ContainsFunc(desc.Replicas(), c.nodes.down):
		return waitingInDoubt
	case shard.Route.Leader == 0:
		return noLeader
	case slices.ContainsFunc(desc.Voters, on(shard.Stopped)):
		return replicaStopped
	case slices.ContainsFunc(desc.Voters, on(shard.InDoubt)):
		return replicaInDoubt
	case slices.ContainsFunc(desc.Voters, c.nodes.down) && len(desc.Voters) <= c.replicas && lacksTarget(shard, desc, c.targets):
		return replicaDownNoSpare
	case slices.ContainsFunc(desc.Voters, c.nodes.down):
		return replicaDown
	case c.anyLinkBroken && len(c.nodes.disconnected(desc)) > 0:
		return linkBroken
	case len(shard.AwaitingSnapshot) > 0:
		return awaitingSnapshot
	case len(desc.Voters) < c.replicas && lacksTarget(shard, desc, c.targets):
		return tooFewNodes
	case len(desc.Voters) < c.replicas:
		return tooFewReplicas
	case max(len(desc.Voters), len(desc.Outgoing)) > c.replicas:
		return tooManyReplicas
	case c.zoned && c.nodes.majorityInOneZone(desc.Voters):
		return oneZone
	}
	return noFault
}

// on gives a predicate for the replicas that are on some nodes.
func on(nodes []uint32) func(meta.ReplicaID) bool {
	return func(id meta.ReplicaID) bool { return slices.Contains(nodes, uint32(id.Node())) }
}

func shardName(id meta.ShardID) string {
	if id == meta.SystemShard {
		return "the system shard"
	}
	return fmt.Sprintf("shard %d", id)
}
