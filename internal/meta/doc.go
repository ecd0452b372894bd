// Package meta is the vocabulary that clients and nodes share. It is deterministic, and imports only api of this module.
//
//	ids.go, time.go       ids, revisions, and the cluster's three clocks
//	range.go              ranges of keys, and range_map.go to find values by them
//	descriptor.go         a shard's definition, and what one descriptor proves about another
//	mutation.go           what a put, a delete and an add do to a key
//	transaction.go        sorting, dividing and checking transactions, and the tasks of their coordinators
//	link.go               the ring of links by which unsafe recovery finds torn transactions
//	rows.go               the packed rows of backups and bulk loads
//	limits.go, users.go   the limits on sizes, and the rules for users, grants and certificates
//	legible.go            how keys are shown to people
//	timer_queue.go        timers for the deterministic core
package meta
