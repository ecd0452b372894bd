// Package etcdapi serves etcd's v3 API in a cluster that was founded for that. It only translates: the node makes each call on
// the caller's behalf, through package kv.
//
//   - services.go lists the gRPC services, and gives each its rights, its admission and its place in the audit log.
//   - front.go has what they share: the way to the cluster, the header of a response, and the compacted revision.
//   - errors.go gives each error etcd's code and text.
//   - lease*.go serve Lease, and say which rights a call on a lease needs.
//   - keys.go reads etcd's ranges, and writes its rows.
//   - kv.go has the KV service. A request is checked (kv_check.go, kv_rights.go), its changes are committed (kv_commit.go),
//     and then its results are read back (kv_replay.go). kv_range.go makes lists.
//   - members.go, maintenance.go and auth.go have the services that describe the cluster, and pages.go /version and /health.
//   - watch.go and the files that it lists serve Watch.
//   - require_leader.go ends the streams of a node that is cut off, for callers that ask for that.
package etcdapi
