// Package api holds the generated code for shardd's gRPC services; the definitions are in proto/shardd/v1.
//
// KV is for any language. Batch and Admin serve the Go client, which is easier to use than either.
package api
