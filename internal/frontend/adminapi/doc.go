// Package adminapi serves shardd.v1.Admin, the calls by which operators inspect and change a cluster. Any node answers
// them for the whole cluster, so the package also has each node's side of the calls that are passed on to all members.
//
//   - service.go has the Service, and the calls about the cluster, its nodes, its settings and its last restore.
//   - access.go has the calls about grants and barred certificates.
//   - audit.go says which calls change nothing, for the audit log.
//   - compact.go passes Compact on to every member, and compacts this node when asked.
//   - unsafe_recovery.go has the Recover call. The files recover*.go carry out what package placement/recovery decides.
//
// Package auth has checked the caller's rights before any of these calls runs.
package adminapi
