// Package auth decides who may do what on a node with certificates. Whatever it has no rule for is refused.
//
// The package knows users, grants and gRPC methods, but not the requests of any front end. A front end states which
// right on which keys a request needs by calling the On methods of the caller's [Rights]. A service with one request
// for each call does so in a [FrontEnd], which the [Gate] consults. The Batch service asks for each request on a stream.
//
// A call is authorized once, by the node at which it enters the cluster, and other nodes trust that node. Only a relayed
// stream is authorized at its far end.
//
//   - interceptors.go finds a call's User and runs the checks before its handler.
//   - caller.go names a call's user and address for the audit log.
//   - methods.go says who may call each method.
//   - rights.go turns the grants in the cluster record into each user's Rights.
//   - boundaries.go keeps the shard boundaries outside a user's grants secret.
//   - lease.go holds calls back while the node's copy of the grants may lack a revoke.
//   - web.go protects the pages on the HTTP port.
package auth
