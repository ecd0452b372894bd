package survey

import (
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// fault is one way in which a shard can be unwell.
type fault int

const (
	unreported fault = iota
	noMajority
	noLeader
	replicaDown
	awaitingSnapshot
	oneZone
	faultKinds
)

// wording ends the sentence that names the shards with a fault.
var wording = [faultKinds]string{
	unreported:       "on no live node; restart the nodes that are down",
	noMajority:       "without a live majority; restart the nodes that are down",
	noLeader:         "without a leader",
	replicaDown:      "short of a replica, whose node is down",
	awaitingSnapshot: "waiting for a snapshot to reach a replica",
	oneZone:          "at risk, with a majority in one zone; move a replica to another",
}

// maxExamples is how many shards or nodes a sentence names.
const maxExamples = 5

// examination gathers the faults of a cluster's shards.
type examination struct {
	nodes map[meta.NodeID]*api.NodeStatus
	// zoned says that there are enough zones for no majority to lie in one.
	zoned  bool
	health *api.Health
	faults [faultKinds]roll
}

// roll counts things and remembers the names of the first few.
type roll struct {
	count int
	names []string
}

func (r *roll) add(name string) {
	if r.count++; r.count <= maxExamples {
		r.names = append(r.names, name)
	}
}

// subject begins a sentence: "n2 and n3 are".
func (r *roll) subject() string {
	names := r.names
	if more := r.count - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return english.WordSeries(names, "and") + english.PluralWord(r.count, " is", " are")
}

// assess judges a cluster by its nodes and by all its shards, in the order that a tally gives them.
// The counts are of users' shards, in which a gap is one unavailable shard. The rest covers the system shard too.
func assess(nodes []*api.NodeStatus, shards []*api.ShardStatus) *api.Health {
	e := examination{nodes: map[meta.NodeID]*api.NodeStatus{}, health: &api.Health{CanLose: math.MaxUint32}}
	var down roll
	zones := map[string]bool{}
	for _, n := range nodes {
		e.nodes[meta.NodeID(n.Id)] = n
		if n.Zone != "" {
			zones[n.Zone] = true
		}
		if !n.Live {
			down.add(fmt.Sprintf("%v (%s)", meta.NodeID(n.Id), n.Address))
		}
	}
	e.zoned = len(zones) >= 3

	if len(shards) > 0 && isSystem(shards[0]) {
		e.examine(shards[0])
		shards = shards[1:]
	} else {
		e.missing(shardName(meta.SystemShard))
	}
	e.examineUsers(shards)

	e.health.Healthy = true
	if down.count > 0 {
		e.health.Problems = append(e.health.Problems, down.subject()+" down")
	}
	for kind, sufferers := range e.faults {
		if sufferers.count > 0 {
			e.health.Healthy = false
			e.health.Problems = append(e.health.Problems, sufferers.subject()+" "+wording[kind])
		}
	}
	return e.health
}

func (e *examination) examineUsers(shards []*api.ShardStatus) {
	gap := func(r meta.Range) {
		e.missing("the range " + r.String())
		e.health.Shards++
		e.health.Unavailable++
	}
	var covered string
	for _, shard := range shards {
		if start := string(shard.Route.Shard.Start); start > covered {
			gap(meta.Range{Start: covered, End: start})
		}
		covered = string(shard.Route.Shard.End)
		available, whole := e.examine(shard)
		e.health.Shards++
		if !available {
			e.health.Unavailable++
		}
		if !whole {
			e.health.UnderReplicated++
		}
	}
	if len(shards) == 0 || covered != "" {
		gap(meta.Range{Start: covered})
	}
}

func (e *examination) missing(name string) {
	e.faults[unreported].add(name)
	e.health.CanLose = 0
}

// examine records a shard's worst fault. A shard is whole if every voter is live and has its data.
func (e *examination) examine(shard *api.ShardStatus) (available, whole bool) {
	desc := meta.DescriptorFrom(shard.Route.Shard)
	down := func(id meta.ReplicaID) bool { return !e.nodes[id.Node()].GetLive() }
	unfit := func(id meta.ReplicaID) bool {
		return down(id) || slices.Contains(shard.AwaitingSnapshot, uint32(id.Node()))
	}
	hasMajority := spare(desc, down) >= 0
	e.health.CanLose = min(e.health.CanLose, uint32(max(0, spare(desc, unfit))))

	switch {
	case !hasMajority:
		e.faults[noMajority].add(shardName(desc.ID))
	case shard.Route.Leader == 0:
		e.faults[noLeader].add(shardName(desc.ID))
	case slices.ContainsFunc(desc.Replicas(), down):
		e.faults[replicaDown].add(shardName(desc.ID))
	case len(shard.AwaitingSnapshot) > 0:
		e.faults[awaitingSnapshot].add(shardName(desc.ID))
	case e.inOneZone(desc.Voters):
		e.faults[oneZone].add(shardName(desc.ID))
	}
	return hasMajority && shard.Route.Leader != 0, !slices.ContainsFunc(desc.Voters, unfit)
}

// spare is how many voters a shard has beyond a majority, without the lost; in a joint change, in its poorer half.
func spare(desc meta.Descriptor, lost func(meta.ReplicaID) bool) int {
	least := math.MaxInt
	for _, voters := range [...][]meta.ReplicaID{desc.Voters, desc.Outgoing} {
		if len(voters) > 0 {
			least = min(least, len(voters)-count(voters, lost)-majority(voters))
		}
	}
	return least
}

func (e *examination) inOneZone(voters []meta.ReplicaID) bool {
	zone := func(id meta.ReplicaID) string { return e.nodes[id.Node()].GetZone() }
	return e.zoned && len(voters) > 1 && slices.ContainsFunc(voters, func(a meta.ReplicaID) bool {
		return zone(a) != "" && count(voters, func(b meta.ReplicaID) bool { return zone(b) == zone(a) }) >= majority(voters)
	})
}

func majority(voters []meta.ReplicaID) int { return len(voters)/2 + 1 }

func count(ids []meta.ReplicaID, matches func(meta.ReplicaID) bool) (n int) {
	for _, id := range ids {
		if matches(id) {
			n++
		}
	}
	return n
}

func shardName(id meta.ShardID) string {
	if id == meta.SystemShard {
		return "the system shard"
	}
	return fmt.Sprintf("shard %d", id)
}
