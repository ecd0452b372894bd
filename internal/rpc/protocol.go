package rpc

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
)

// The versions of the protocol that this build speaks, to clients and to other nodes. A change that an earlier build
// would misread raises newestProtocol. For a rolling upgrade, that release keeps oldestProtocol, and uses what is new
// only once the cluster's version has risen to it.
const oldestProtocol, newestProtocol = 2, 2

// ErrProtocol marks two ends that share no version.
var ErrProtocol = errors.New("the protocol versions differ")

// Protocol is what this build speaks.
func Protocol() *api.Protocol { return &api.Protocol{Oldest: oldestProtocol, Newest: newestProtocol} }

// StatedProtocol is this build's value for ProtocolKey.
func StatedProtocol() string { return fmt.Sprintf("%d-%d", oldestProtocol, newestProtocol) }

// ParseProtocol reads a value of ProtocolKey.
func ParseProtocol(stated string) (*api.Protocol, error) {
	from, to, _ := strings.Cut(stated, "-")
	oldest, fromErr := strconv.ParseUint(from, 10, 32)
	newest, toErr := strconv.ParseUint(to, 10, 32)
	if fromErr != nil || toErr != nil || oldest > newest {
		return nil, fmt.Errorf("the metadata %s is %.40q; give a range of versions such as %q, or leave it out", ProtocolKey, stated, StatedProtocol())
	}
	return &api.Protocol{Oldest: uint32(oldest), Newest: uint32(newest)}, nil
}

// Speaker is one end of a connection: the versions that it speaks, and the name by which an error message calls it.
type Speaker struct {
	Name     string
	Protocol *api.Protocol
}

func (s Speaker) versions() string {
	oldest, newest := s.Protocol.GetOldest(), s.Protocol.GetNewest()
	if oldest == newest {
		return fmt.Sprintf("version %d", newest)
	}
	return fmt.Sprintf("versions %d to %d", oldest, newest)
}

// Agree returns nil if two ends, given in either order, share a version. Otherwise its ErrProtocol says which to upgrade.
func Agree(older, newer Speaker) error {
	if older.Protocol.GetNewest() > newer.Protocol.GetNewest() {
		older, newer = newer, older
	}
	if older.Protocol.GetNewest() >= newer.Protocol.GetOldest() {
		return nil
	}
	return fmt.Errorf("%w: %s speaks %s and %s %s; upgrade %s, or run the same release on both",
		ErrProtocol, older.Name, older.versions(), newer.Name, newer.versions(), older.Name)
}

// FitsCluster returns an ErrProtocol if a node is too old for the cluster's version.
func FitsCluster(node Speaker, clusterVersion uint32) error {
	if node.Protocol.GetNewest() >= clusterVersion {
		return nil
	}
	return fmt.Errorf("%w: the cluster is at version %d, and %s speaks only %s; upgrade %s",
		ErrProtocol, clusterVersion, node.Name, node.versions(), node.Name)
}

// RefuseProtocol is the status with which a node that speaks own ends a call, for the reason that Agree gave.
func RefuseProtocol(own *api.Protocol, reason error) error {
	refusal, _ := status.New(codes.FailedPrecondition, reason.Error()).WithDetails(own) // Only the code OK takes no details.
	return refusal.Err()
}

// ProtocolRefusal is an ErrProtocol if a call of this build's has failed with RefuseProtocol, and otherwise nil.
func ProtocolRefusal(failure error) error {
	for _, detail := range status.Convert(failure).Details() {
		if theirs, ok := detail.(*api.Protocol); ok {
			return Agree(Speaker{"this client", Protocol()}, Speaker{"the node", theirs})
		}
	}
	return nil
}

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
