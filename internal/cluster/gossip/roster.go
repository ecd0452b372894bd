package gossip

import (
	"sync"

	"github.com/hashicorp/memberlist"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/wire"
)

// delegate is memberlist's delegate. It is called with memberlist's lock held, so it never calls back.
type delegate struct {
	book *peer.Book

	mu    sync.Mutex
	alive map[string]bool // by name
}

// covers reports whether some node at an address is taken to be alive.
func (r *delegate) covers(address string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range r.alive {
		if addressIn(name) == address {
			return true
		}
	}
	return false
}

// NodeMeta is the node's card without what may be long: the address, which is in its name, and the starts.
func (r *delegate) NodeMeta(int) []byte {
	card := peer.CopyCard(r.book.View().Self)
	card.Address, card.Starts = "", nil
	data, _ := card.MarshalVT() // The buffer is sized to fit, so this cannot fail.
	return data
}

func infoOf(n *memberlist.Node) (*wire.NodeInfo, error) {
	card := &wire.NodeInfo{}
	err := card.UnmarshalVT(n.Meta)
	card.Address = addressIn(n.Name)
	return card, err
}

// NotifyAlive keeps out another cluster's nodes, of which an empty node that knows both clusters might tell.
// It keeps out retired nodes too.
func (r *delegate) NotifyAlive(n *memberlist.Node) error {
	card, err := infoOf(n)
	if err != nil {
		return err
	}
	if err := peer.Compatible(r.book.View().Self, card); err != nil {
		return err
	}
	if r.book.View().RetiredStore(card.StoreId) {
		return errRetired
	}
	r.book.Learn(card)
	return nil
}

func (r *delegate) NotifyJoin(n *memberlist.Node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.alive[n.Name] = true
}

func (r *delegate) NotifyLeave(n *memberlist.Node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.alive, n.Name)
}

// The cards are all that is gossiped, and NotifyAlive sees each of them.

func (*delegate) NotifyUpdate(*memberlist.Node)   {}
func (*delegate) NotifyMsg([]byte)                {}
func (*delegate) GetBroadcasts(_, _ int) [][]byte { return nil }
func (*delegate) LocalState(bool) []byte          { return nil }
func (*delegate) MergeRemoteState([]byte, bool)   {}
