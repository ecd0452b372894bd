package router

import (
	"slices"
	"strings"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// maxUnsentLocates bounds the Locate requests for a node that takes none. Those dropped are made again if they still matter.
const maxUnsentLocates = 256

// links knows the cluster's nodes, and holds what waits to be sent to each.
type links struct {
	// nodes is in ascending order, without the retired.
	nodes  []meta.NodeID
	byNode map[meta.NodeID]*link
	// woken is the nodes that have come to have something to send since the driver last asked.
	woken []meta.NodeID
	// lastRequest is the id of the latest request to any node.
	lastRequest uint64
}

// link is what waits to go to one node.
type link struct {
	node meta.NodeID
	// suspect says that the node may be down. That lasts from LinkDown until the node's next frame.
	suspect bool
	// refusal is why the node, though it is up, did not take the last stream.
	refusal error
	// awake lasts from the node's appearing in Woken until it has nothing to take.
	awake bool
	// ready lists the routes with something to send. An entry counts only while the route's listed field agrees.
	ready   []*route
	locates []locate
	pins    []*api.Request
	pacer   pacer
	// readClock is the id of an unsent ReadClock, or 0. clockOverdue lasts from one that was not answered in time until an answer.
	readClock    uint64
	clockOverdue bool
}

// locate is an unsent request for up to limit routes, from a position on.
type locate struct {
	id    uint64
	at    position
	limit uint32
}

func (q locate) request() *api.Request {
	question := &api.Locate{Key: []byte(q.at.key), Reverse: q.at.below, Limit: q.limit}
	request := &api.Request{Id: q.id, Op: &api.Request_Locate{Locate: question}}
	if q.at.system {
		request.Shard = uint64(meta.SystemShard)
	}
	return request
}

// to returns the link to a node, and adds the node if it is new.
func (ls *links) to(node meta.NodeID) *link {
	l := ls.byNode[node]
	if l == nil {
		l = &link{node: node}
		ls.byNode[node] = l
		at, _ := slices.BinarySearch(ls.nodes, node)
		ls.nodes = slices.Insert(ls.nodes, at, node)
	}
	return l
}

func (ls *links) newRequestID() uint64 {
	ls.lastRequest++
	return ls.lastRequest
}

func (ls *links) suspect(node meta.NodeID) bool { return ls.to(node).suspect }

// suspects picks the suspect ones among some nodes.
func (ls *links) suspects(nodes []meta.NodeID) []meta.NodeID {
	return slices.DeleteFunc(slices.Clone(nodes), func(node meta.NodeID) bool { return !ls.suspect(node) })
}

// wake has the driver told that a link has something to send.
func (ls *links) wake(l *link) {
	if !l.awake {
		l.awake = true
		if !slices.Contains(ls.woken, l.node) {
			ls.woken = append(ls.woken, l.node)
		}
	}
}

// locate queues one Locate request for several nodes, and returns its id. No call waits for the replies, which only
// update the route map.
func (ls *links) locate(nodes []meta.NodeID, at position, limit uint32) uint64 {
	id := ls.newRequestID()
	for _, node := range nodes {
		l := ls.to(node)
		repeated := slices.ContainsFunc(l.locates, func(q locate) bool { return q.at == at && q.limit >= limit })
		if !repeated && len(l.locates) < maxUnsentLocates {
			l.locates = append(l.locates, locate{id: id, at: at, limit: limit})
			ls.wake(l)
		}
	}
	return id
}

// markDown makes a node suspect and drops what waited for it. It returns the routes that were ready to send there.
func (ls *links) markDown(node meta.NodeID) []*route {
	l := ls.to(node)
	stranded := slices.DeleteFunc(l.ready, func(r *route) bool { return r.listed != node })
	for _, r := range l.pacer.waiting {
		if r.paced == node {
			r.paced = 0
			stranded = append(stranded, r)
		}
	}
	*l = link{node: node, suspect: true, refusal: l.refusal}
	for _, r := range stranded {
		if r.listed == node {
			r.listed = 0
		}
	}
	return stranded
}

// advice tells the user what to do about a call that failed while some nodes were down.
func (ls *links) advice(down []meta.NodeID) string {
	slices.Sort(down)
	var names []string
	for _, node := range slices.Compact(down) {
		if l := ls.byNode[node]; l != nil && l.refusal != nil {
			return l.refusal.Error()
		}
		names = append(names, node.String())
	}
	switch len(names) {
	case 0:
		return "allow more time, or see shardctl status"
	case 1:
		return names[0] + " is down: restart it, or see shardctl status"
	default:
		return strings.Join(names, ", ") + " are down: restart them, or see shardctl status"
	}
}
