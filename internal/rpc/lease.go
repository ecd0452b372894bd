package rpc

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const unleasedPrefix = "not admitted: "

// RefuseUnleased is the status with which a node turns a call away because its copy of the grants may be out of date.
func RefuseUnleased(reason error) error {
	return status.Error(codes.Unavailable, unleasedPrefix+reason.Error())
}

// IsUnleased reports whether a call has failed with RefuseUnleased. It has then changed nothing, and another node may take it.
func IsUnleased(failure error) bool {
	return status.Code(failure) == codes.Unavailable && strings.HasPrefix(status.Convert(failure).Message(), unleasedPrefix)
}
