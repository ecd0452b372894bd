package peer

import (
	"math"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// FuzzNodeInfo passes two callers' NodeInfo through all that a handshake does with them.
func FuzzNodeInfo(f *testing.F) {
	info := func(incarnation uint64, starts ...*wire.Start) string {
		return string(wire.Encode(&wire.NodeInfo{StoreId: "other", ClusterName: "c", ClusterId: "id", Node: 2, Incarnation: incarnation, Address: "b:1", Starts: starts}))
	}
	f.Add(info(1, &wire.Start{Nonce: 1}), info(2, &wire.Start{Nonce: 1}, &wire.Start{Nonce: 2, Syncs: 9}))
	f.Add(info(0), info(math.MaxUint64, &wire.Start{}))
	f.Fuzz(func(t *testing.T, first, second string) {
		book, detector := NewAddressBook(&wire.NodeInfo{StoreId: "own", ClusterName: "c", Address: "a:1"}), NewCopyDetector(nil)
		book.BecomeMember(1, &wire.Cluster{Id: "id", Members: []*wire.Member{{Id: 1, StoreId: "own"}, {Id: 2, StoreId: "other"}}})
		for _, encoded := range []string{first, second} {
			caller := infoIn(metadata.Pairs(rpc.NodeInfoKey, encoded))
			if caller == nil || Compatible(book.View().Self, caller) != nil {
				continue
			}
			if checked, seen := detector.Check(caller), detector.Observe(caller, 5); (checked == nil) != (seen == nil) {
				t.Fatalf("{%v} is checked with %v, and seen with %v", caller, checked, seen)
			}
			book.Learn(caller)
			if view := book.View(); view.Self.Address != "a:1" || view.member(1) == nil || view.member(2) == nil {
				t.Fatalf("after {%v} the nodes are %v", caller, view.Nodes())
			}
		}
	})
}
