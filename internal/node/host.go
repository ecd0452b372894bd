package node

import (
	"math/rand/v2"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// The types that a host passes to a node and gets from it, so that a host needs no other package.
type (
	// Time is a reading of the machine's two clocks.
	Time = hlc.Reading
	// Output is a turn's work for the host.
	Output = turn.Output
	// Lane is one of the connections to a peer.
	Lane = turn.Lane
	// PeerFrame is a frame for another node.
	PeerFrame = turn.PeerFrame
	// ConnID names a client's stream.
	ConnID = turn.ConnID
	// ClientFrame is replies for a client.
	ClientFrame = turn.ClientFrame
	// Job is work for a worker goroutine.
	Job = turn.Job
	// CoordinatorTask is a transaction's work in other shards.
	CoordinatorTask = turn.CoordinatorTask
)

// The lanes, which package turn describes.
const (
	ControlLane = turn.ControlLane
	LogLane     = turn.LogLane
	BulkLane    = turn.BulkLane
)

// Config is what a node needs besides its store.
type Config struct {
	Limits Limits
	Rand   *rand.Rand
	// Space is the first reading of the disk.
	Space store.Space
	// Observe, if set, sees every Ready that is taken from a replica.
	Observe func(meta.ShardID, meta.ReplicaID, raft.Ready, raft.Status)
}
