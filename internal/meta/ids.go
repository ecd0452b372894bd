package meta

import (
	"fmt"
	"math"
	"time"
)

// NodeID names a node. Ids start at 1 and are never reused.
type NodeID uint32

func (id NodeID) String() string { return fmt.Sprintf("n%d", uint32(id)) }

// ShardID names a shard. Ids are never reused.
type ShardID uint64

// The two shards that a cluster is founded with.
const (
	// SystemShard holds the cluster's own records, in a key space of its own.
	SystemShard ShardID = 1
	// FirstShard holds all users' keys until it is split.
	FirstShard ShardID = 2
)

// The keys of the system shard.
const (
	// ClusterKey holds a wire.Cluster.
	ClusterKey = "cluster"
	// ShardCounterKey counts the shard ids given out, the founding two included.
	ShardCounterKey = "shards"
	// RestoreKey holds an api.RestoreMark.
	RestoreKey = "restore"
	// CompactedKey holds, as decimal text, the revision of the last compaction through etcd's API. A get of it also reads the
	// revision counter, into Result.AsOf.
	CompactedKey = "compacted"
)

// Generation orders the descriptors that have held a key, as a region's epoch does in TiKV. Every split, merge and
// conf change raises it.
type Generation uint32

// ReplicaID names one replica of a shard by the generation that added it and by its node.
// So ids never repeat, a node's later replica has the larger id, and an id is enough to address a message.
type ReplicaID uint64

// NewReplicaID names the replica that a generation adds on a node.
func NewReplicaID(added Generation, node NodeID) ReplicaID {
	return ReplicaID(added)<<32 | ReplicaID(node)
}

// Node is where the replica lives.
func (id ReplicaID) Node() NodeID { return NodeID(id & math.MaxUint32) }

// Added is the first generation that lists the replica.
func (id ReplicaID) Added() Generation { return Generation(id >> 32) }

func (id ReplicaID) String() string { return fmt.Sprintf("%v.%d", id.Node(), id.Added()) }

// Revision is a write's MVCC timestamp, which orders the writes to a key. In an ordinary cluster, and in any system shard,
// it is a reading of a hybrid logical clock (HLC): close to the time in microseconds since 1970, and never below that for
// long. In an etcd cluster users' keys get theirs from one counter, which has nothing to do with the time.
type Revision int64

// Newest is above every revision.
const Newest Revision = math.MaxInt64

// RevisionLeap is how far above the last known revision an etcd cluster goes on, once it may have lost some that it gave out.
const RevisionLeap Revision = 100_000_000_000

// Add moves a revision by a length of time.
func (r Revision) Add(d time.Duration) Revision { return r + Revision(d.Microseconds()) }

// LeaseID names a lease of an etcd cluster. 0 is none.
type LeaseID int64

// Place is an operation's position in its transaction. etcd's API lists the events of one revision in that order.
type Place uint32

// SessionID names a client's series of writes, so that a shard can apply each write once however often it is sent.
type SessionID [16]byte

// Sequence numbers the writes of a session, from 1.
type Sequence uint64

// Incarnation counts the starts of a node.
type Incarnation uint64

// Convert changes the type of a list of ids, for the way into and out of generated code.
func Convert[To, From ~uint32 | ~uint64](ids []From) []To {
	if len(ids) == 0 {
		return nil
	}
	converted := make([]To, len(ids))
	for i, id := range ids {
		converted[i] = To(id)
	}
	return converted
}

// AttemptID names one try at committing a transaction over several shards.
type AttemptID [16]byte

// Hash is a consistency check's checksum of all that can be read from a replica.
type Hash uint64

func (h Hash) String() string { return fmt.Sprintf("%016x", uint64(h)) }

// Version numbers the rules by which a cluster's logs are applied. Each release that changes them has a higher one.
type Version uint32

// RulesVersion is the newest Version that this build knows.
const RulesVersion Version = 2
