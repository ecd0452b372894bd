package gossip

import (
	"sync"

	"github.com/hashicorp/memberlist"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/wire"
)

// delegate receives memberlist's events, and keeps the names that memberlist takes for alive. It is called with
// memberlist's lock held, so it never calls memberlist.
type delegate struct {
	book *peer.AddressBook

	mu    sync.Mutex
	alive map[string]bool // by name
}

// covers reports whether some node at an address is taken to be alive.
func (d *delegate) covers(address string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name := range d.alive {
		if addressIn(name) == address {
			return true
		}
	}
	return false
}

// NodeMeta is this node's NodeInfo without the parts that may be long: the address, which is in its name, and the starts.
func (d *delegate) NodeMeta(int) []byte {
	info := proto.CloneOf(d.book.View().Self)
	info.Address, info.Starts = "", nil
	return wire.Encode(info)
}

// infoOf is the reverse of NodeMeta.
func infoOf(n *memberlist.Node) (*wire.NodeInfo, error) {
	info := &wire.NodeInfo{}
	err := info.UnmarshalVT(n.Meta)
	info.Address = addressIn(n.Name)
	return info, err
}

// NotifyAlive stores a node in the address book. It refuses retired nodes, and those of another cluster, of which an empty
// node that knows both clusters might tell.
func (d *delegate) NotifyAlive(n *memberlist.Node) error {
	info, err := infoOf(n)
	if err != nil {
		return err
	}
	if err := peer.Compatible(d.book.View().Self, info); err != nil {
		return err
	}
	if d.book.View().RetiredStore(info.StoreId) {
		return errRetired
	}
	d.book.Learn(info)
	return nil
}

func (d *delegate) NotifyJoin(n *memberlist.Node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.alive[n.Name] = true
}

func (d *delegate) NotifyLeave(n *memberlist.Node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.alive, n.Name)
}

// Nothing but NodeInfo is gossiped, and NotifyAlive sees each one, so the other callbacks do nothing.

func (*delegate) NotifyUpdate(*memberlist.Node)   {}
func (*delegate) NotifyMsg([]byte)                {}
func (*delegate) GetBroadcasts(_, _ int) [][]byte { return nil }
func (*delegate) LocalState(bool) []byte          { return nil }
func (*delegate) MergeRemoteState([]byte, bool)   {}
