// Package peer knows who the other nodes are and how to call them.
//
// Every call between nodes begins with a handshake, in which both ends send their wire.NodeInfo. Each end checks the
// other's and stores it in its address book, which so learns where nodes are long before the cluster record says.
//
//   - book.go has the address book, which also holds the node's copy of the cluster record.
//   - handshake.go has both halves of the handshake, and the checks of a NodeInfo.
//   - pool.go holds the connections and makes the calls. connection.go dials and watches one connection.
//   - copies.go detects a node that runs on a stale copy of a data directory. copy_check.go has a starting node ask the
//     others whether it is such a copy.
//   - stream.go reads a stream from a node that may fall silent.
package peer

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// maxStores bounds the stores that a node remembers. It is far above the size of any cluster.
const maxStores = 1 << 14

// View is what an address book held at one moment. It is immutable.
type View struct {
	// Self is this node as it introduces itself.
	Self *wire.NodeInfo
	// Record is the node's copy of the cluster record, or nil until it is a member.
	Record *wire.Cluster
	// Others is the newest NodeInfo of every other store heard of, live or not but never retired, in order of store id.
	Others []*wire.NodeInfo
	// Members is the record's members in order of id, corrected and completed by what the nodes say of themselves.
	Members []*wire.Member
	// Outdated is closed when the book has a newer view.
	Outdated chan struct{}
	// retired holds the ids of the retired stores, which may include this node's.
	retired map[string]bool
}

// IsMember reports whether this node belongs to a cluster.
func (v *View) IsMember() bool { return v.Self.ClusterId != "" }

// RetiredStore reports whether a store may never take part again.
func (v *View) RetiredStore(storeID string) bool { return v.retired[storeID] }

// State is a member's state. An unknown member counts as active.
func (v *View) State(node meta.NodeID) wire.Member_State { return v.member(node).GetState() }

// Retired reports whether a member may never take part again.
func (v *View) Retired(node meta.NodeID) bool { return v.State(node) == wire.Member_RETIRED }

// Serving lists the members that are not retired, in order.
func (v *View) Serving() (ids []meta.NodeID) {
	for _, member := range v.Members {
		if member.State != wire.Member_RETIRED {
			ids = append(ids, meta.NodeID(member.Id))
		}
	}
	return ids
}

// Target is the other end of a call to a member, at the address where it was last heard of.
func (v *View) Target(node meta.NodeID, purpose Purpose) Target {
	return Target{Address: v.Address(node), Node: node, Purpose: purpose}
}

// Vacated reports whether only retired nodes are known to have been at an address.
func (v *View) Vacated(address string) bool {
	wasThere := func(member *wire.Member) bool { return member.Address == address }
	isThere := func(member *wire.Member) bool { return wasThere(member) && member.State != wire.Member_RETIRED }
	return slices.ContainsFunc(v.Members, wasThere) && !slices.ContainsFunc(v.Members, isThere)
}

// Address is where a member was last heard of. It is empty for one that is unknown or retired.
func (v *View) Address(node meta.NodeID) string {
	if v.Retired(node) {
		return ""
	}
	return v.member(node).GetAddress()
}

// member finds a member by its id, or returns nil.
func (v *View) member(node meta.NodeID) *wire.Member {
	i, found := slices.BinarySearchFunc(v.Members, uint32(node), func(m *wire.Member, id uint32) int { return cmp.Compare(m.Id, id) })
	if !found {
		return nil
	}
	return v.Members[i]
}

// Nodes lists the members as clients are told of them.
func (v *View) Nodes() []*api.NodeAddress {
	nodes := make([]*api.NodeAddress, len(v.Members))
	for i, member := range v.Members {
		nodes[i] = &api.NodeAddress{Id: member.Id, Address: v.Address(meta.NodeID(member.Id)), Retired: member.State == wire.Member_RETIRED}
	}
	return nodes
}

// AddressBook is a node's address book: what it knows of itself, of the other nodes and of the cluster record. Each change
// publishes a new View, so readers take no lock. It is safe for concurrent use.
type AddressBook struct {
	view atomic.Pointer[View]

	mu     sync.Mutex
	self   *wire.NodeInfo
	record *wire.Cluster
	infos  map[string]*wire.NodeInfo // by store id
	// toldRetired says that another node has told this one that it is retired.
	toldRetired bool
}

// NewAddressBook makes a book that knows only its own node.
func NewAddressBook(self *wire.NodeInfo) *AddressBook {
	b := &AddressBook{self: self, infos: map[string]*wire.NodeInfo{}}
	b.publish()
	return b
}

// View is the book as it is now.
func (b *AddressBook) View() *View { return b.view.Load() }

// Views yields the present view, and then the newest one after each change, until ctx ends.
func (b *AddressBook) Views(ctx context.Context) iter.Seq[*View] {
	return func(yield func(*View) bool) {
		for view := b.View(); yield(view); view = b.View() {
			select {
			case <-view.Outdated:
			case <-ctx.Done():
				return
			}
		}
	}
}

// BecomeMember gives this node its id and its first copy of the cluster record.
func (b *AddressBook) BecomeMember(node meta.NodeID, record *wire.Cluster) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.self = proto.CloneOf(b.self)
	b.self.ClusterId, b.self.Node = record.Id, uint32(node)
	b.record = record
	b.publish()
}

// SetRecord stores a copy of the cluster record, unless the book has one that is as new.
func (b *AddressBook) SetRecord(record *wire.Cluster) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if record.Revision > b.record.GetRevision() {
		b.record = record
		b.publish()
	}
}

// markRetired takes another node's word that this one is retired.
func (b *AddressBook) markRetired() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.toldRetired = true
	b.publish()
}

// Learn stores another node's NodeInfo, unless the book has a newer one, or the node is retired or belongs elsewhere.
func (b *AddressBook) Learn(info *wire.NodeInfo) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if info.StoreId == b.self.StoreId || Compatible(b.self, info) != nil || b.View().RetiredStore(info.StoreId) {
		return
	}
	known := b.infos[info.StoreId]
	if known == nil && len(b.infos) < maxStores || known != nil && newer(info, known) {
		b.infos[info.StoreId] = info
		b.publish()
	}
}

// newer reports whether a is a later NodeInfo of a store than b. Within one incarnation, the only change that matters is
// that the node gets an id.
func newer(a, b *wire.NodeInfo) bool {
	return cmp.Or(cmp.Compare(a.Incarnation, b.Incarnation), cmp.Compare(a.Node, b.Node)) > 0
}

// publish replaces the view by one of the book's present state, and wakes those who wait for a change. The caller holds
// mu.
func (b *AddressBook) publish() {
	if version := b.record.GetVersion(); version > b.self.ClusterVersion {
		b.self = proto.CloneOf(b.self)
		b.self.ClusterVersion = version
	}
	view := &View{Self: b.self, Record: b.record, Outdated: make(chan struct{}), retired: map[string]bool{b.self.StoreId: b.toldRetired}}
	for _, member := range b.record.GetMembers() {
		if member.State == wire.Member_RETIRED {
			view.retired[member.StoreId] = true
		}
	}
	maps.DeleteFunc(b.infos, func(id string, info *wire.NodeInfo) bool { return view.retired[id] || Compatible(b.self, info) != nil })
	view.Others = slices.SortedFunc(maps.Values(b.infos), func(a, b *wire.NodeInfo) int { return cmp.Compare(a.StoreId, b.StoreId) })
	if b.record != nil {
		view.Members = members(b.record, append([]*wire.NodeInfo{b.self}, view.Others...))
	}
	if old := b.view.Swap(view); old != nil {
		close(old.Outdated)
	}
}

// members merges the record's members with what the nodes say of themselves. It includes nodes that the record lacks,
// because a node that was away may have to answer a newcomer in order to get the new record.
func members(record *wire.Cluster, infos []*wire.NodeInfo) []*wire.Member {
	byID := map[uint32]*wire.Member{}
	for _, member := range record.Members {
		byID[member.Id] = member
	}
	for _, info := range infos {
		if info.Node != 0 {
			member := Member(meta.NodeID(info.Node), info)
			member.State = byID[info.Node].GetState()
			member.Zone = cmp.Or(info.Zone, byID[info.Node].GetZone())
			byID[info.Node] = member
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b *wire.Member) int { return cmp.Compare(a.Id, b.Id) })
}
