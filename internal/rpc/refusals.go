package rpc

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrFull marks a node that has no room for another client.
var ErrFull = errors.New("the node has too many connections")

// RefuseFull is the status with which a node that has room for so many clients ends the call of one more.
func RefuseFull(limit int) error {
	return status.Errorf(codes.Unavailable,
		"%v, with %d from clients; close the clients that are not in use, or raise the node's limit on open files or its --memory",
		ErrFull, limit)
}

// FullRefusal is an ErrFull if a call has failed with RefuseFull, and otherwise nil.
func FullRefusal(failure error) error {
	if rest, full := strings.CutPrefix(status.Convert(failure).Message(), ErrFull.Error()); full {
		return fmt.Errorf("%w%s", ErrFull, rest)
	}
	return nil
}

const unleasedPrefix = "not admitted: "

// RefuseUnleased is the status with which a node turns a call away because it holds no lease on its copy of the grants.
func RefuseUnleased(reason error) error {
	return status.Error(codes.Unavailable, unleasedPrefix+reason.Error())
}

// IsUnleased reports whether a call has failed with RefuseUnleased. Such a call has changed nothing, and another node may take it.
func IsUnleased(failure error) bool {
	return status.Code(failure) == codes.Unavailable && strings.HasPrefix(status.Convert(failure).Message(), unleasedPrefix)
}
