package placement

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// Cluster is what a planning pass is told, besides the shards that the Planner has learnt.
type Cluster struct {
	Now      meta.Revision
	Settings Settings
	// Nodes is every node that is not retired, in order of id. A replica on any other needs repair at once.
	Nodes []Node
}

// Settings are the operator's.
type Settings struct {
	Replicas    int
	ShardBytes  int64
	RepairAfter time.Duration
	// Balance off leaves only repair, decommissioning and following Replicas.
	Balance bool
}

// Node is one machine.
type Node struct {
	ID   meta.NodeID
	Zone string
	// Leaving says that it is being decommissioned, and Draining that it is about to stop for a while.
	Leaving, Draining bool
	// DownFor is 0 for a live node.
	DownFor time.Duration
	// Reported says that the Planner has been told of every shard that the node leads, and of its disk.
	Reported bool
	// Capacity is 0 if the disk's size is unknown.
	Free, Capacity int64
}

// Shard is a leader's report. A leader sends one when it is elected, and when any of this has changed noticeably.
type Shard struct {
	meta.Descriptor
	Leader meta.NodeID
	Term   uint64
	Bytes  int64
	// Counting says that Bytes is still too low after a split.
	Counting bool
	// Indivisible says that a split by size was tried at about this size, and found a single key.
	Indivisible bool
	// Load is calls a second, smoothed over a few. LoadDivisible says that some boundary would put a fair part on each side,
	// and cut hardly any transactions and scans.
	Load          int
	LoadDivisible bool
	// Crossing is the operations a second of the transactions and scans that begin here and also need other shards.
	// Reach is the keys that a typical one of those spans.
	Crossing int
	Reach    meta.Range
	// Lagging is the live nodes whose voters wait for a snapshot.
	Lagging []meta.NodeID
	// LeaderHeldUntil is when the leadership may next be moved for balance, after an operator has moved it.
	LeaderHeldUntil meta.Revision
}

// Kind is what an order does.
type Kind uint8

// The kinds of order.
const (
	// Move replaces the replica on From by one on To. With From 0 it only adds, and with To 0 it only removes.
	// If From leads, To most often leads afterwards.
	Move Kind = iota
	// Transfer has To lead.
	Transfer
	// SplitBySize and SplitByLoad leave the keys to the leader. A shard far too large becomes several at once.
	SplitBySize
	SplitByLoad
	// Merge has the shard take in the next, which has its replicas on the same nodes and is in RightGeneration.
	Merge
)

// Order is one step, for a shard's leader. It may be lost, and is void once the shard has left Generation.
type Order struct {
	Kind            Kind
	Shard           meta.ShardID
	Generation      meta.Generation
	Leader          meta.NodeID
	From, To        meta.NodeID
	RightGeneration meta.Generation
}

// Plan is the result of a pass.
type Plan struct {
	Orders []Order
	// Retire is the leaving nodes that hold nothing any more.
	Retire []meta.NodeID
	// Again is how soon a pass could give something new although nothing was learnt and no node changed; 0 is never.
	Again time.Duration
}
