// Package store lays out a node's shards in its one storage engine. It carries no promise of compatibility.
//
//	the loop ──► Journal     ──► one synced batch a turn: every shard's log entries, terms and votes
//	a job    ──► ReplicaData ──► now and then one sorted, unsynced batch: a shard's versions, records and applied index
//
// The log is what makes a write durable. Whatever a crash takes from a ReplicaData is applied again from the log.
//
//	keys.go          the whole key layout
//	engine.go        what the store needs of an engine; packages pebbledb and memdb are the two engines
//	store.go         the node's own records, and the removal of replicas
//	journal.go       writing Raft's logs, and reading them back
//	replica_data.go  a replica's applied data, its write buffer, and when that buffer is flushed
//	mvcc_*.go        a key's present version, in its slot: encoding, reads, and the settling of blind writes
//	history*.go      what was replaced and deleted, in segments: reads at earlier revisions, sharing, MVCC GC and compaction
//	usage.go         what a replica stores, and the upkeep that it needs
//	migrate.go       bringing a replica of format 1 to this layout
//	records.go       a replica's locks, decisions, index of expiries and dedup records
//	lease_index.go   its index of the keys that have a lease
//	reshape.go       splits, merges and unsafe recovery
//	snapshot*.go     Raft snapshots; checksum.go hashes the same contents for a consistency check
package store
