// Package kv is the connection to a cluster, and the reads, writes and transactions made over it. The routing, batching
// and retrying are in package router, which is deterministic; this package adds the mutex, the timer and the network.
//
// Package client is a thin layer over kv. A node uses kv too: to serve the KV service, to change the system shard, and to
// coordinate transactions. Calls block until they are answered or their context ends, and any number of goroutines may
// make them.
//
// # Files
//
// What callers use:
//
//   - conn.go: [Conn], and how its parts are wired together
//   - keys.go, snapshot.go, scan.go, watch.go: calls on one key, reads of a snapshot, scans and watches
//   - snapshot_held.go, rewind.go: a revision that is kept readable for many readers, and putting a range back as it was
//   - txn_interactive.go, txn_scan.go: the interactive transaction, [Txn], with its buffered writes in txn_buffer.go
//   - claim.go, txn_contention.go: a place in the queue for a key, and when a transaction takes one
//   - txn_conditional.go: the if-then-else transaction, like etcd's Txn
//   - txn_commit.go: the commit, which both kinds share
//   - etcd_branch.go, etcd_commit.go: the changes of a transaction in an etcd cluster, and the two ways to commit them
//   - lease.go: the leases of such a cluster
//   - etcd_view.go, etcd_count.go, etcd_history.go: reading such a cluster, with exact counts, and its compacted revision
//   - bulk.go: [Bulk] moves rows and splits shards, for backup, restore and import
//   - admin_call.go, admin.go, admin_time.go: [Admin], which calls the Admin service on any node, and the loop that retries such calls
//   - errors.go: the errors, and the checks of arguments
//
// What lies beneath, from the top down:
//
//   - observe.go: revisions from other clients, which later writes must exceed
//   - driver.go: the mutex and the timer around the router.Dispatcher, and the blocking calls over those
//   - sender.go: a goroutine and a stream for each node
//   - discovery.go: finding nodes that answer, and learning the cluster's id and members from them
//   - dialer.go, dial_stream.go: the address book and sockets, and opening direct or relayed streams
//   - dial_pending.go: holding back dials to an address that has yet to answer
//
// # A cross-shard commit
//
// The protocol is a two-phase commit like Percolator's, except that a node coordinates it, not the client.
//
//  1. [RunTxn] (txn_interactive.go) runs the caller's function. Its reads come from a router.Snapshot
//     (router/txn_snapshot.go), which records them. Its writes wait in a writeBuffer (txn_buffer.go).
//  2. When the function returns, the snapshot turns what was read into conditions. [Conn.Transact] (txn_commit.go) sends
//     the conditions and the writes as one write to the transaction's primary key, the lowest key that it could write.
//  3. The write passes through driver.go and sender.go like any other. If all the keys are in one shard, that
//     shard applies the transaction as one log entry, and that is all.
//  4. Otherwise the leader of the primary key's shard starts a coordinator task (internal/node/txn_coordinator.go). The
//     task comes back to this package, at [Conn.RunCoordinatorTask] on a Conn that the node keeps for the purpose, so that
//     its steps are routed, retried and applied exactly once as a client's writes are.
//  5. The coordinator (router/txn_coordinator.go) prepares the other shards, which check their conditions and lock their
//     keys (shard/txn_commit.go). Then one write in the primary key's shard decides the transaction. That is the commit
//     point, and the client is answered. Afterwards the coordinator resolves the locks.
//  6. If a condition was false, RunTxn runs the function again, on a new snapshot. If others write the same key, it
//     first waits behind them (txn_contention.go).
package kv
