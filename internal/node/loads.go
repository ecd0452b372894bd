package node

import "github.com/shardd/shardd/raft"

// A follower that is far behind is fed from the stored log. These bound the memory that takes when a node returns
// and is behind on every shard. Raft asks again for a load that is dropped.
const (
	maxRunningLoads = 2
	maxWaitingLoads = 1024
)

type loads struct {
	waiting []load
	running int
}

type load struct {
	replica *replica
	message raft.Message
}

func (n *Node) queueLoad(r *replica, m raft.Message) {
	if len(n.loads.waiting) < maxWaitingLoads {
		n.loads.waiting = append(n.loads.waiting, load{r, m})
	}
	n.startLoads()
}

func (n *Node) startLoads() {
	ls := &n.loads
	for len(ls.waiting) > 0 && ls.running < maxRunningLoads {
		next, filled := ls.waiting[0], false
		ls.waiting[0], ls.waiting = load{}, ls.waiting[1:]
		ls.running++
		n.startJob(func() { filled = n.store.FillEntries(next.replica.Address, next.message.Entries) }, func() {
			ls.running--
			if r := next.replica; filled && !r.removed && r.leads() && r.raft.Term() == next.message.Term {
				n.sendRaft(r, next.message)
			}
			n.startLoads()
		})
	}
}
