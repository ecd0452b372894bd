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
