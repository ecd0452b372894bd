// Package kvapi serves shardd.v1.KV, the calls for languages that have no routing client. The node makes each call
// on the caller's behalf, through package kv, as the Go client would.
//
// All callers share one kv.Conn, so nothing that one of them sends may change how the Conn treats the others.
//
//   - service.go: the service, and what a request id means for the status of a write
//   - keys.go: the methods that have one step
//   - ranges.go: scans, deletions of ranges and watches, and cutting long answers into messages
//   - rights.go: the rights that each request needs
//   - observed.go: how each request is counted and logged
package kvapi

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/forward"
	"github.com/shardd/shardd/internal/kv"
)

// Service implements api.KVServer.
type Service struct {
	api.UnimplementedKVServer
	calls *forward.Calls
}

// New makes a service whose calls are among a node's calls.
func New(calls *forward.Calls) *Service { return &Service{calls: calls} }

// Gated describes the service with its calls behind a gate.
func Gated(gate *forward.Gate) *grpc.ServiceDesc {
	return gate.Before(&api.KV_ServiceDesc, api.KV_Put_FullMethodName, api.KV_Txn_FullMethodName)
}

// once makes a call that has one step, and gives its error a gRPC status.
func once[R any](ctx context.Context, s *Service, call func(context.Context, *kv.Conn) (*R, error)) (*R, error) {
	return forward.Once(ctx, s.calls, forward.Status, call)
}

// overAllSendings corrects the status of a write that has a request id. Unavailable would say that the write was not
// applied, but this call knows only about itself, and the caller may have sent the same id before.
func overAllSendings(err error, requestID string) error {
	if requestID != "" && status.Code(err) == codes.Unavailable {
		return status.Errorf(codes.Unknown, "this sending failed (%s), but another with its request id may have been applied; send it again",
			status.Convert(err).Message())
	}
	return err
}
