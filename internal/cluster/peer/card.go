package peer

import (
	"cmp"
	"errors"
	"fmt"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// retiredKey, in a callee's header, tells the caller that it is retired.
	retiredKey = "shardd-retired"
	// copyKey, in a callee's header, tells the caller why it must be a copy of its store.
	copyKey = "shardd-copy"
	// copyCheckKey marks a call whose card is only to be checked, and not filed.
	copyCheckKey = "shardd-vetting"
)

// ErrStranger marks a node that answered but is not one to talk to.
var ErrStranger = errors.New("refusing the node")

// CopyCard makes a card that may be changed.
func CopyCard(card *wire.NodeInfo) *wire.NodeInfo { return proto.CloneOf(card) }

// Member is a node's entry in the cluster record.
func Member(id meta.NodeID, card *wire.NodeInfo) *wire.Member {
	return &wire.Member{Id: uint32(id), StoreId: card.StoreId, Address: card.Address, Zone: card.Zone, Version: card.Protocol.GetNewest()}
}

// Compatible says why two nodes cannot be in one cluster, if they cannot.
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

// checkIntended says why a node is not the member that a call was meant for, if it is not. 0 means any node.
func checkIntended(callee *wire.NodeInfo, meant meta.NodeID) error {
	switch found := meta.NodeID(callee.Node); {
	case meant == 0 || meant == found:
		return nil
	case found == 0:
		// No refusal: after init, members start one by one.
		return fmt.Errorf("the node at %q is not a member yet", callee.Address)
	default:
		return fmt.Errorf("%w at %q: a call for %v reached %v, which has taken over that address", ErrStranger, callee.Address, meant, found)
	}
}

func encodeInfo(card *wire.NodeInfo) string {
	data, _ := card.MarshalVT() // The buffer is sized to fit, so this cannot fail.
	return string(data)
}

// infoIn finds the card in a call's metadata, or returns nil.
func infoIn(md metadata.MD) *wire.NodeInfo {
	values, card := md.Get(rpc.CardKey), &wire.NodeInfo{}
	if len(values) != 1 || card.UnmarshalVT([]byte(values[0])) != nil || card.StoreId == "" {
		return nil
	}
	return card
}
