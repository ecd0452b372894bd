package peer

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// retiredKey, in a callee's header, tells the caller that it is retired.
	retiredKey = "shardd-retired"
	// copyKey, in a callee's header, tells the caller why it must be a copy of its store.
	copyKey = "shardd-copy"
	// copyCheckKey marks a call of [Pool.VerifyNotCopy]. The callee checks the caller's NodeInfo, but does not store it.
	copyCheckKey = "shardd-vetting"
)

// ErrStranger marks a node that answered, but belongs to another cluster, speaks another protocol or is not the one
// intended.
var ErrStranger = errors.New("refusing the node")

// Member makes a node's entry for the cluster record.
func Member(id meta.NodeID, info *wire.NodeInfo) *wire.Member {
	return &wire.Member{Id: uint32(id), StoreId: info.StoreId, Address: info.Address, Zone: info.Zone, Version: info.Protocol.GetNewest()}
}

// Compatible returns an ErrStranger that says why two nodes cannot be in one cluster, or nil if they can.
func Compatible(self, other *wire.NodeInfo) error {
	if other.ClusterName != self.ClusterName {
		return fmt.Errorf("%w at %q: its cluster is named %q and this node's %q; check --cluster and --join",
			ErrStranger, other.Address, other.ClusterName, self.ClusterName)
	}
	this, that := rpc.Speaker{Name: "this node", Protocol: self.Protocol}, rpc.Speaker{Name: "that node", Protocol: other.Protocol}
	if err := cmp.Or(rpc.Agree(this, that), rpc.FitsCluster(this, other.ClusterVersion), rpc.FitsCluster(that, self.ClusterVersion)); err != nil {
		return fmt.Errorf("%w at %q: %w", ErrStranger, other.Address, err)
	}
	if self.ClusterId != "" && other.ClusterId != "" && other.ClusterId != self.ClusterId {
		return fmt.Errorf("%w at %q: it belongs to another cluster (id %q, not %q); check --join and --data",
			ErrStranger, other.Address, other.ClusterId, self.ClusterId)
	}
	return nil
}

// checkIntended returns an error if the callee is not the member that a call was intended for. 0 stands for any node.
func checkIntended(callee *wire.NodeInfo, intended meta.NodeID) error {
	switch found := meta.NodeID(callee.Node); {
	case intended == 0 || intended == found:
		return nil
	case found == 0:
		// This is not an ErrStranger, since after init the members start one by one.
		return fmt.Errorf("the node at %q is not a member yet", callee.Address)
	default:
		return fmt.Errorf("%w at %q: a call for %v reached %v, which has taken over that address", ErrStranger, callee.Address, intended, found)
	}
}

// infoIn decodes the NodeInfo in a call's metadata, or returns nil if there is no valid one.
func infoIn(md metadata.MD) *wire.NodeInfo {
	values, info := md.Get(rpc.NodeInfoKey), &wire.NodeInfo{}
	if len(values) != 1 || info.UnmarshalVT([]byte(values[0])) != nil || info.StoreId == "" {
		return nil
	}
	return info
}
