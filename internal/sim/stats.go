package sim

// Stats counts what a run came across, to show that it tests what it means to.
type Stats map[Occurrence]int

// Occurrence is one kind of thing that Stats counts.
type Occurrence string

// The occurrences.
const (
	Calls            Occurrence = "calls"
	Resends          Occurrence = "writes sent again"
	UnknownOutcomes  Occurrence = "unknown outcomes"
	ScansInPages     Occurrence = "later pages of scans"
	Elections        Occurrence = "elections"
	Splits           Occurrence = "splits"
	Moves            Occurrence = "moves"
	SystemMoves      Occurrence = "moves of the system shard"
	Transfers        Occurrence = "transfers"
	Snapshots        Occurrence = "snapshots installed"
	Crashes          Occurrence = "crashes"
	CrashesInJobs    Occurrence = "crashes within a job"
	LostCommits      Occurrence = "unsynced commits lost"
	FaultsWhileQuiet Occurrence = "faults that met a quiet group"
	ReplicasCompared Occurrence = "comparisons of replicas"

	Merges              Occurrence = "merges by an operator"
	Absorptions         Occurrence = "frozen replicas absorbed"
	AbortedMerges       Occurrence = "merges aborted"
	SnapshotsPastMerges Occurrence = "frozen replicas replaced by a snapshot"
	FrozenOrphans       Occurrence = "frozen orphans deleted"

	VersionsCleaned  Occurrence = "versions cleaned up"
	PagesPastHistory Occurrence = "pages read from before the history"
	ScansCompacted   Occurrence = "scans that lost their snapshot"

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
