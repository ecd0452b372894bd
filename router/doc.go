// Package router decides where a client's calls go, how they are batched, and when they are sent again. A node has a
// router too, which is the coordinator of the two-phase commits that the node's shards begin.
//
// The package is a part of shardd's implementation, and carries no promise of compatibility. Programs use package client.
//
// The router has no goroutines, clocks or sockets, so package internal/kv and the simulator drive the same code:
//
//	Submit, Cancel ──▶ ┌────────────┐ ──▶ Woken, Take   frames for nodes
//	Receive        ──▶ │ Dispatcher │ ──▶ Finished      calls with their answers
//	LinkDown, Tick ──▶ └────────────┘ ──▶ NextTick      when it needs the time again
//
// A call waits in a queue of its shard's route. Only a few requests are in flight for each queue, and the next request
// carries whatever has gathered meanwhile, so batches form under load and a lone call never waits for a timer.
//
// A node answers every request for as long as its stream lasts. So a request is sent again only when it was refused,
// when its stream broke, or when the shard turns out to be led elsewhere. Silence only makes the router ask who leads.
//
// Some operations are made of sub-calls: a read of many keys, an attempt at a transaction, the polls of a watch.
// They go on within the dispatcher's events, so a driver sees only the whole.
//
// # Files
//
// The Dispatcher (dispatcher.go) passes each event to owners that hold their own state. An owner uses only those that
// are listed before it, and none refers to the Dispatcher.
//
//	call.go, ops.go, errors.go   a Call and its queue, the typed operation that it carries, and how it can fail
//	clock.go                     the time, timers, and the highest revisions seen
//	route.go, route_map.go       what is known of each shard, and the queues of calls for it
//	links.go                     the nodes, and what waits to be sent to each
//	call_tracker.go              the life cycle of calls, and their backoff from locks
//	in_flight.go                 the requests that await replies
//	scheduler.go                 which replica a route sends to and when, and the search for a lost leader
//	locator.go                   the search for the shards of keys that have no route
//	session.go                   the ids and fingerprints by which a write applies exactly once
//	sender*.go                   single-shard calls: queueing, requests, replies, and learning routes from replies
//	gc_pins.go                   the GC pins that keep old versions for slow readers
//	read_clocks.go               the reading of all nodes' clocks, which settles a read-only snapshot
//	txn_snapshot.go, txn_read.go a transaction's snapshot, and its reads over several shards
//	txn_coordinator.go           two-phase commit, and the resolving of abandoned locks
//	txn_phase.go, txn_queue.go   the steps of a commit and their timeouts, and the wait of wide commits for their turn
//	txn_pace.go                  sending the steps of wide commits a few shards at a time
//	lease*.go                    the leases of an etcd cluster: their records, the enrolment of keys, and revocation
//	scan.go                      a scan of one snapshot, page by page
//	watch*.go                    watches, and the feeds that poll shards for events, and nodes for their quiet shards
//
// To follow a put, read sender.submit, sender.buildRequest and sender.handleResult.
package router
