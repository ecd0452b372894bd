// Package admission keeps callers from taking the file descriptors and the memory that a node needs to live, and from
// taking each other's part of a busy node.
//
// Shares (shares.go) admits requests. It holds them to a window (window.go) that follows what the node gets through, and
// those that must wait go in fair order (fair_queue.go).
//
// A Budget (budget.go) shares out the limit on open files. A Listener (listener.go) holds one port to its share, and keeps
// room for other nodes on a port that they share with clients. It tells a node from a client by its first call, and
// chooses the connection to close when a port is full.
package admission

import (
	"math"
	"syscall"
)

const (
	// usualFileLimit stands in for a limit that cannot be read.
	usualFileLimit = 1024
	// memoryPerClient is about what the buffers of a connection take.
	memoryPerClient = 128 << 10
)

// FileLimit is how many files the process may have open. Go has by now raised the soft limit to the hard one.
func FileLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return usualFileLimit
	}
	return int(min(limit.Cur, math.MaxInt32))
}

// Limits is how many connections a port keeps open.
type Limits struct {
	// Peers is the room that only other nodes may use. Any nodes beyond it count as clients.
	Peers   int
	Clients int
	// Pending is for the connections that have not been admitted as either. They may also use what clients leave free.
	Pending int
}

// Budget is how a node's open files are shared out.
type Budget struct {
	// Engine is the tables that Pebble keeps open.
	Engine     int
	GRPC, HTTP Limits
}

// NewBudget shares out a limit on open files. Clients get what is left, as far as the node's memory budget allows.
func NewBudget(files int, memory int64) Budget {
	share := func(sixteenths, most int) int { return max(1, min(files/16*sixteenths, most)) }
	b := Budget{
		Engine: share(4, 16384),
		GRPC:   Limits{Peers: share(2, 4096), Pending: share(1, 256)},
		HTTP:   Limits{Pending: share(1, 256)},
	}
	// The node's own connections to its peers, its lookups, and the files that it is writing.
	own := share(3, 8192)
	left := files - own - b.Engine - b.GRPC.Peers - b.GRPC.Pending - b.HTTP.Pending
	b.GRPC.Clients = max(1, min(left, int(memory/memoryPerClient)))
	return b
}
