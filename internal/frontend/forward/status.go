package forward

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/kv"
)

// diskFullMark begins the message of a write that a full disk has refused. gRPC libraries and proxies give the same code
// for a message that is too large, which may be the answer to a write that was applied.
const diskFullMark = "disk full: "

// Status gives an error the gRPC code that kv.proto documents.
func Status(err error) error {
	code := codes.Unknown
	switch {
	case errors.Is(err, kv.ErrTooOld):
		code = codes.Aborted
	case errors.Is(err, kv.ErrUnknownOutcome):
	case errors.Is(err, kv.ErrNotFound):
		code = codes.NotFound
	case errors.Is(err, kv.ErrConditionFailed), errors.Is(err, kv.ErrCannotAdd):
		code = codes.FailedPrecondition
	case errors.Is(err, kv.ErrInvalid), errors.Is(err, kv.ErrTooLarge):
		code = codes.InvalidArgument
	case errors.Is(err, kv.ErrCompacted):
		code = codes.OutOfRange
	case errors.Is(err, kv.ErrNoSpace):
		return status.Error(codes.ResourceExhausted, diskFullMark+err.Error())
	case errors.Is(err, kv.ErrUnavailable):
		code = codes.Unavailable
	}
	return status.Error(code, err.Error())
}
