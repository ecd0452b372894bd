package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Stats counts what a run came across, to show that it tests what it means to.
type Stats map[Occurrence]int

// String has a line for each count.
func (s Stats) String() string {
	var text strings.Builder
	for _, occurrence := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(&text, "\n%12d %s", s[occurrence], occurrence)
	}
	return text.String()
}

// Occurrence is one kind of thing that Stats counts.
type Occurrence string

// The occurrences.
const (
	Calls               Occurrence = "calls"
	Resends             Occurrence = "writes sent again"
	UnknownOutcomes     Occurrence = "unknown outcomes"
	ScansInPages        Occurrence = "later pages of scans"
	Elections           Occurrence = "elections"
	Splits              Occurrence = "splits"
	Moves               Occurrence = "moves"
	SystemMoves         Occurrence = "moves of the system shard"
	Transfers           Occurrence = "transfers"
	Checks              Occurrence = "checks of several replicas' hashes"
	Snapshots           Occurrence = "snapshots installed"
	Crashes             Occurrence = "crashes"
	CrashesInJobs       Occurrence = "crashes within a job"
	LostCommits         Occurrence = "unsynced commits lost"
	FaultsWhileQuiesced Occurrence = "faults that met a quiesced group"
	ReplicasCompared    Occurrence = "comparisons of replicas"

	DiskFailures      Occurrence = "failed writes and syncs"
	DamagedTails      Occurrence = "logs that ended in damage"
	LostSyncs         Occurrence = "syncs lost with a damaged log"
	RefusedForSpace   Occurrence = "writes refused for space"
	Evictions         Occurrence = "evictions of the cache"
	FramesHeldBack    Occurrence = "frames held back by a backlog"
	ChunksGarbled     Occurrence = "chunks garbled"
	SnapshotsAmbushed Occurrence = "faults aimed at a snapshot"

	Merges              Occurrence = "merges by an operator"
	Absorptions         Occurrence = "frozen replicas absorbed"
	AbortedMerges       Occurrence = "merges aborted"
	SnapshotsPastMerges Occurrence = "frozen replicas replaced by a snapshot"
	FrozenOrphans       Occurrence = "frozen orphans deleted"

	VersionsCollected Occurrence = "versions collected"
	SegmentsDropped   Occurrence = "segments of history dropped"
	PagesPastHistory  Occurrence = "pages read from before the history"
	ScansCompacted    Occurrence = "scans that lost their snapshot"

	Commits            Occurrence = "transactions committed"
	UnansweredCommits  Occurrence = "transactions committed with an unknown outcome"
	Conflicts          Occurrence = "conflicts"
	FailedAdds         Occurrence = "transactions failed by an add"
	Reruns             Occurrence = "reruns on a later snapshot"
	Twins              Occurrence = "transactions sent by a second client"
	Attempts           Occurrence = "attempts over several shards"
	LocksResolved      Occurrence = "stale locks taken to their primary key"
	DecisionsDelivered Occurrence = "decisions delivered by a successor"
	LocksSplit         Occurrence = "splits that handed on locks"
	LocksMerged        Occurrence = "locks stored by a merge"
	LocksInSnapshots   Occurrence = "locks installed by a snapshot"
	ClientDeaths       Occurrence = "deaths of clients"

	LocksTaken    Occurrence = "locks taken"
	WaitersInLine Occurrence = "pairs of waiters whose order was checked"
	ClaimsGranted Occurrence = "claims granted to transactions"
	ClocksRead    Occurrence = "clocks read for a snapshot"

	WatchEvents      Occurrence = "events watched"
	ProgressNotices  Occurrence = "notices of progress"
	WatchesResumed   Occurrence = "watches resumed"
	WatchesCompacted Occurrence = "watches that lost their history"
	BacklogWalks     Occurrence = "walks for a watch's backlog"
	Polls            Occurrence = "polls"
	QuietPolls       Occurrence = "polls for a node's quiet shards"
	QuietWakings     Occurrence = "quiet shards woken under a watch"
	QuietCursorsLost Occurrence = "cursors that a node could not speak for"
	RevisionsLeftOut Occurrence = "revisions too large for their poll"
	SharedPolls      Occurrence = "polls for regrouped watches"

	Expirations Occurrence = "keys expired"
	Retimings   Occurrence = "expiries corrected after a step of the clocks"
	Leaps       Occurrence = "leaps of most clocks that were corrected"
	Graces      Occurrence = "keys expired after an outage"
	WildJumps   Occurrence = "jumps of a lone wild clock"

	Ceilings          Occurrence = "ceilings of the counter"
	UnnumberedWrites  Occurrence = "writes logged without a revision"
	RevisionsReplayed Occurrence = "revisions replayed on the model of etcd"
	LeasesEnded       Occurrence = "leases that ended with keys"
	PutsFenced        Occurrence = "puts refused for a lease that was revoked"
	EtcdRefusals      Occurrence = "refusals of a lease or a revision"

	Orders          Occurrence = "orders sent by placement"
	AutomaticSplits Occurrence = "automatic splits"
	AutomaticMerges Occurrence = "orders to merge"
	LoadSplits      Occurrence = "orders to split by load"
	Joins           Occurrence = "joins"
	Deaths          Occurrence = "deaths"
	Retirements     Occurrence = "retirements"
	Drains          Occurrence = "restarts after draining"
	ReplicaSettings Occurrence = "changes of the number of replicas"
)
