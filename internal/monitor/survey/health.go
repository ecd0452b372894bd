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

// fault is one way in which a shard can be unwell.
type fault int

const (
	unreported fault = iota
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
	targets  []*api.NodeStatus
	replicas int
	// zoned says that there are enough zones for no majority to lie in one.
	zoned bool
	// anyLinkBroken says that some link is broken. Otherwise no shard need be searched for one.
	anyLinkBroken bool
	health        *api.Health
	faults        [faultKinds]nameList
}

// nameList counts things and remembers the names of the first few.
type nameList struct {
	count int
	names []string
}

func (r *nameList) add(name string) {
	if r.count++; r.count <= maxExamples {
		r.names = append(r.names, name)
	}
}

// sentence makes a sentence, such as "n2 and n3 are down", or none if the roll is empty.
func (r *nameList) sentence(predicate string) []string {
	if r.count == 0 {
		return nil
	}
	names := r.names
	if more := r.count - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return []string{english.WordSeries(names, "and") + english.PluralWord(r.count, " is ", " are ") + predicate}
}

// assess judges a cluster by its nodes and by all its shards, in the order that a tally gives them.
// The counts are of users' shards, in which a gap is one unavailable shard. The rest covers the system shard too.
func assess(nodes []*api.NodeStatus, shards []*api.ShardStatus, replicas int) *api.Health {
	e := healthCheck{nodes: indexNodes(nodes), targets: moveTargets(nodes), replicas: replicas, health: &api.Health{CanLose: math.MaxUint32, CutOff: cutOff(nodes)}}
	e.zoned, e.anyLinkBroken = e.nodes.zones() >= 3, brokenLinks(nodes).count > 0
	if len(shards) > 0 && isSystem(shards[0]) {
		e.examine(shards[0])
		shards = shards[1:]
	} else {
		e.missing(shardName(meta.SystemShard))
	}
	e.examineUsers(shards)

	var faults []string
	for kind, sufferers := range e.faults {
		faults = append(faults, sufferers.sentence(wording[kind])...)
	}
	e.health.Healthy, e.health.Problems = len(faults) == 0, append(nodeProblems(nodes), faults...)
	return e.health
}

// nodeProblems are worth saying, and make a cluster unhealthy only through its shards.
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

func (e *healthCheck) examineUsers(shards []*api.ShardStatus) {
	for _, gap := range gaps(shards) {
		e.missing("the range " + gap.String())
		e.health.UnknownRanges++
		e.health.Shards++
		if !e.nodes.anyUnreached() {
			e.health.Unavailable++
		}
	}
	for _, shard := range shards {
		available, whole := e.examine(shard)
		e.health.Shards++
		if !available {
			e.health.Unavailable++
		}
		if !whole {
			e.health.UnderReplicated++
		}
	}
}

func (e *healthCheck) missing(name string) {
	if e.nodes.anyUnreached() {
		e.faults[unsurveyed].add(name)
	} else {
		e.faults[unreported].add(name)
	}
	e.health.CanLose = 0
}

// examine records a shard's worst fault. A shard is whole if it has enough voters, each live and with its data.
// Learners and outgoing voters belong to a move, and count only where a majority needs them, or as too many.
func (e *healthCheck) examine(shard *api.ShardStatus) (available, whole bool) {
	desc := meta.DescriptorFrom(shard.Route.Shard)
	unfit := e.nodes.unfit(shard)
	hasMajority := e.nodes.hasMajority(desc)
	margin := e.nodes.margin(shard, desc, e.anyLinkBroken)
	e.health.CanLose = min(e.health.CanLose, uint32(max(0, margin)))

	switch {
	case !hasMajority:
		e.faults[noMajority].add(shardName(desc.ID))
	case shard.Route.Leader == 0 && len(shard.InDoubt) > 0 && slices.ContainsFunc(desc.Replicas(), e.nodes.down):
		e.faults[waitingInDoubt].add(shardName(desc.ID))
	case shard.Route.Leader == 0:
		e.faults[noLeader].add(shardName(desc.ID))
	case slices.ContainsFunc(desc.Voters, on(shard.Stopped)):
		e.faults[replicaStopped].add(shardName(desc.ID))
	case slices.ContainsFunc(desc.Voters, on(shard.InDoubt)):
		e.faults[replicaInDoubt].add(shardName(desc.ID))
	case slices.ContainsFunc(desc.Voters, e.nodes.down) && len(desc.Voters) <= e.replicas && lacksTarget(shard, desc, e.targets):
		e.faults[replicaDownNoSpare].add(shardName(desc.ID))
	case slices.ContainsFunc(desc.Voters, e.nodes.down):
		e.faults[replicaDown].add(shardName(desc.ID))
	case e.anyLinkBroken && len(e.nodes.disconnected(desc)) > 0:
		e.faults[linkBroken].add(shardName(desc.ID))
	case len(shard.AwaitingSnapshot) > 0:
		e.faults[awaitingSnapshot].add(shardName(desc.ID))
	case len(desc.Voters) < e.replicas && lacksTarget(shard, desc, e.targets):
		e.faults[tooFewNodes].add(shardName(desc.ID))
	case len(desc.Voters) < e.replicas:
		e.faults[tooFewReplicas].add(shardName(desc.ID))
	case max(len(desc.Voters), len(desc.Outgoing)) > e.replicas:
		e.faults[tooManyReplicas].add(shardName(desc.ID))
	case e.zoned && e.nodes.majorityInOneZone(desc.Voters):
		e.faults[oneZone].add(shardName(desc.ID))
	}
	return hasMajority && shard.Route.Leader != 0, len(desc.Voters) >= e.replicas && !slices.ContainsFunc(desc.Voters, unfit)
}

// on picks the replicas on some nodes.
func on(nodes []uint32) func(meta.ReplicaID) bool {
	return func(id meta.ReplicaID) bool { return slices.Contains(nodes, uint32(id.Node())) }
}

func shardName(id meta.ShardID) string {
	if id == meta.SystemShard {
		return "the system shard"
	}
	return fmt.Sprintf("shard %d", id)
}
