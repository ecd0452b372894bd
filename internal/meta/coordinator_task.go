package meta

import "github.com/shardd/shardd/api"

// CoordinatorTask is two-phase commit work that a node's core hands to the node's own router, because it involves
// other shards. It never crosses a network. Exactly one of Coordinate and Overdue is set.
type CoordinatorTask struct {
	// Now is the node's hybrid logical clock. The transaction commits above it.
	Now Revision
	// Uptime is the cluster's uptime, from which an attempt's deadline is reckoned.
	Uptime Uptime
	// Coordinate asks for one attempt at committing a transaction.
	Coordinate *api.Coordinate
	// Overdue asks to resolve the locks of an attempt that is past its deadline.
	Overdue *api.Attempt
}
