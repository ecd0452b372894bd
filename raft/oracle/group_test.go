package oracle

import (
	"slices"

	"github.com/shardd/shardd/raft"
)

// replica is one implementation's replica with its disk, which syncs at once. M is its kind of message.
type replica[M any] interface {
	campaign()
	propose(data string)
	heartbeat()
	restart()
	step(M)
	// work stores and applies what is due, and returns what is to be sent.
	work() []envelope[M]
	outcome() outcome
}

// envelope is what a schedule may know of a message.
type envelope[M any] struct {
	from, to raft.ID
	term     raft.Term
	voting   bool
	// accepts says that it acknowledges the entries through index.
	accepts bool
	index   raft.Index
	// through gives the message without its entries above an index.
	through func(raft.Index) M
}

type entry struct {
	Term raft.Term
	Data string
}

type outcome struct {
	raft.HardState
	Leads           bool
	Stored, Applied []entry
}

func (o outcome) equal(other outcome) bool {
	return o.HardState == other.HardState && o.Leads == other.Leads &&
		slices.Equal(o.Stored, other.Stored) && slices.Equal(o.Applied, other.Applied)
}

// group takes the steps of a schedule.
type group interface {
	// elect has a replica ask some others for their votes. If it wins, they do not hear of it.
	elect(candidate raft.ID, asked []raft.ID)
	// propose appends to a leader's log alone.
	propose(leader raft.ID, data string)
	// replicate lets a leader bring a follower's log up to an index.
	replicate(leader, follower raft.ID, through raft.Index)
	// echo delivers again all that a replica has ever received, newest first, and loses its answers.
	echo(to raft.ID)
	restart(raft.ID)
	outcome(raft.ID) outcome
}

// network is a group of one implementation's replicas.
type network[M any] struct {
	replicas map[raft.ID]replica[M]
	ids      []raft.ID
	received map[raft.ID][]M
}

func newNetwork[M any](ids []raft.ID, start func(raft.ID) replica[M]) group {
	n := &network[M]{replicas: map[raft.ID]replica[M]{}, ids: ids, received: map[raft.ID][]M{}}
	for _, id := range ids {
		n.replicas[id] = start(id)
	}
	return n
}

// maxRounds is far more than it takes to walk a whole log one entry at a time.
const maxRounds = 4 * steps

// exchange delivers the messages that pass, and loses the rest, until there are no more or a follower has acknowledged
// an index. A leader would otherwise go on sending what lies above.
func (n *network[M]) exchange(through raft.Index, passes func(envelope[M]) bool) {
	reached := false
	for range maxRounds {
		busy := false
		for _, id := range n.ids {
			for _, e := range n.replicas[id].work() {
				// Only one of the two answers a message from an earlier term.
				if to := n.replicas[e.to]; !reached && passes(e) && e.term >= to.outcome().Term {
					n.received[e.to] = append(n.received[e.to], e.through(through))
					to.step(e.through(through))
					busy, reached = true, e.accepts && e.index >= through
				}
			}
		}
		if !busy {
			return
		}
	}
	panic("the replicas never fall silent")
}

func (n *network[M]) loseAll() { n.exchange(0, func(envelope[M]) bool { return false }) }

func (n *network[M]) elect(candidate raft.ID, asked []raft.ID) {
	n.replicas[candidate].campaign()
	n.exchange(0, func(e envelope[M]) bool { return e.voting && (e.to == candidate || slices.Contains(asked, e.to)) })
}

func (n *network[M]) propose(leader raft.ID, data string) {
	n.replicas[leader].propose(data)
	n.loseAll()
}

func (n *network[M]) replicate(leader, follower raft.ID, through raft.Index) {
	// One heartbeat finds out what was lost, the next ends a probe, and the last carries the commit index.
	for range 3 {
		n.replicas[leader].heartbeat()
		n.exchange(through, func(e envelope[M]) bool { return e.from == follower || e.to == follower })
	}
}

func (n *network[M]) echo(to raft.ID) {
	for _, m := range slices.Backward(n.received[to]) {
		n.replicas[to].step(m)
	}
	n.loseAll()
}

func (n *network[M]) restart(id raft.ID) {
	n.replicas[id].restart()
	n.loseAll()
}

func (n *network[M]) outcome(id raft.ID) outcome { return n.replicas[id].outcome() }
