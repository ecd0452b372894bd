// Package activity tells an operator who does what. It has the counts behind shardctl top, and the audit log.
//
// A call is counted and logged once, by the front end at which it enters the cluster, and never by the nodes that it is
// forwarded to. The package knows no front end's requests: each describes its own calls to a [Meter] and a [Log].
//
//   - caller.go: [Caller], who has made a call
//   - meter.go: [Meter], which keeps a node's last minute in slots, and samples keys
//   - table.go: the heaviest names of a slot, in bounded memory
//   - prefix.go: where a key's prefixes end
//   - top.go: what a node answers, and the sum over all nodes
//   - log.go: [Log], the lines of the audit log
//   - throttle.go: the limits on the lines that a caller can cause at will
package activity
