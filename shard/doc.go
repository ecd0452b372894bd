// Package shard is the state machine of one replica: it applies a Raft log of commands to a range of keys, and reads them.
// It carries no promise of compatibility.
//
// Applying reads no clock and never waits, so replicas that have applied the same entries are equal.
// Who leads, what is committed and when a read is safe are the node's business.
//
// A write goes from [Validate] through [Logged] into the log, and from there through [Machine.Apply] to write.go.
//
//	machine.go, state.go  the Machine, and its applied state
//	kinds.go              the rules for each kind of write; validate.go checks a request, and logged.go makes it an entry
//	write.go, result.go   applying writes; load.go has the writes of a restore or an import
//	dry_run.go            which writes would change nothing, and so take no revision in an etcd cluster
//	etcd_writes.go        the fields of etcd's API, and range deletions; lease_fence.go keeps out puts on revoked leases
//	lease_record.go       the records of leases, in the system shard; lease_scan.go lists a lease's keys
//	dedup*.go             exactly-once: clients' sessions, how they follow their keys, and the threshold below which they are forgotten
//	txn_*.go              transactions, and a participant's side of two-phase commit; start at txn_commit.go
//	read.go, scan.go      reads at a revision; scan_sizes.go counts by prefix, and diff.go lists what differs between two
//	stamp_origins.go      which revisions the leader's own clock vouches for, to a read-only transaction
//	watch_*.go            the changes that watches poll for, and the resolved timestamp
//	history_periods.go    the account of past writes by which the GC threshold moves
//	mvcc_gc.go            the GC threshold, and when history is dropped and slots are settled
//	expiry*.go            keys with a time to live, their grace after an outage, and their correction after a clock step
//	timeline.go           the leader's clock readings that each command carries
//	size.go               a shard's size, and its recount after a split
//	split.go, merge.go    changes of a shard's range, and the search for the keys to split at
//	snapshot.go           Raft snapshots, and the checksum of a consistency check
//	recovery_*.go         a replica's part in unsafe recovery
package shard
