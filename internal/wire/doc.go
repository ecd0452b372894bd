// Package wire holds the generated code for what nodes store and send each other.
// The definitions are in api/proto/shardd/wire/v1: stored.proto for the disk and the log, frame.proto for what the cores
// of two nodes say, peer.proto for what their servers say, and recovery.proto for unsafe recovery.
//
// The files that are written by hand hold conversions (raft.go, encode.go), the search for unknown fields (unknown.go),
// and the rules that belong to one message (cluster.go, transaction.go, version_filter.go).
package wire
