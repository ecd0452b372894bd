package peer

import (
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

func TestBookPrefersTheNewestInfoOfItsOwnCluster(t *testing.T) {
	book := NewAddressBook(&wire.NodeInfo{StoreId: "a", Address: "a:new"})
	// Heard of before the node knew which cluster is its own.
	book.Learn(&wire.NodeInfo{StoreId: "x", ClusterId: "theirs", Node: 2, Incarnation: 9, Address: "x:1"})
	book.BecomeMember(1, &wire.Cluster{Id: "ours", Members: []*wire.Member{
		{Id: 1, StoreId: "a", Address: "a:old"}, {Id: 2, StoreId: "b", Address: "b:recorded"}, {Id: 3, StoreId: "c", Address: "c:recorded"},
	}})
	before := book.View()
	book.Learn(&wire.NodeInfo{StoreId: "c", ClusterId: "ours", Node: 3, Incarnation: 3, Address: "c:third"})
	book.Learn(&wire.NodeInfo{StoreId: "c", ClusterId: "ours", Node: 3, Incarnation: 2, Address: "c:second"})
	book.Learn(&wire.NodeInfo{StoreId: "d", ClusterId: "ours", Node: 4, Incarnation: 1, Address: "d:joined"})
	book.Learn(&wire.NodeInfo{StoreId: "d", Incarnation: 1, Address: "d:joined"})

	for node, want := range map[meta.NodeID]string{1: "a:new", 2: "b:recorded", 3: "c:third", 4: "d:joined", 5: ""} {
		if got := book.View().Address(node); got != want {
			t.Errorf("%v is at %q, want %q", node, got, want)
		}
	}
	select {
	case <-before.Outdated:
	default:
		t.Error("an old view is not marked as outdated")
	}
}
