package oracle

import (
	"math"
	"slices"

	"github.com/shardd/shardd/raft"
)

// ours hosts a replica of package raft.
type ours struct {
	id      raft.ID
	cfg     *raft.Config
	members raft.Membership
	raft    *raft.Raft

	state raft.HardState
	// disk loses an entry only when it is told to, as a key-value store would.
	disk            map[raft.Index]raft.Entry
	stored, applied []entry
}

func startOurs(id raft.ID, voters []raft.ID, cfg *raft.Config) *ours {
	o := &ours{id: id, cfg: cfg, members: raft.Membership{Voters: voters}, disk: map[raft.Index]raft.Entry{}}
	o.restart()
	return o
}

func (o *ours) restart() {
	saved := raft.Saved{HardState: o.state, Applied: raft.Index(len(o.applied)), Members: o.members}
	for i := range raft.Index(len(o.disk)) {
		saved.Entries = append(saved.Entries, o.disk[i+1])
	}
	o.raft = raft.New(o.id, o.cfg, saved)
}

func (o *ours) campaign()           { o.raft.CampaignNow() }
func (o *ours) heartbeat()          { o.raft.Heartbeat() }
func (o *ours) step(m raft.Message) { o.raft.Step(m) }

// propose leaves a refusal to show in the log.
func (o *ours) propose(data string) { _, _ = o.raft.Propose([]byte(data)) }

func (o *ours) work() (sent []envelope[raft.Message]) {
	for more := true; more; {
		ready := o.raft.Ready()
		for _, m := range ready.Messages {
			sent = append(sent, wrapOurs(m))
		}
		if more = ready.MustSync(); more {
			o.store(ready)
			o.raft.Synced()
		}
	}
	for _, e := range o.raft.Committed(math.MaxInt) {
		o.applied = append(o.applied, entry{e.Term, string(e.Data)})
		o.raft.Applied(e.Index)
	}
	return sent
}

func (o *ours) store(ready raft.Ready) {
	if ready.State != nil {
		o.state = *ready.State
	}
	if len(ready.Entries) == 0 {
		return
	}
	for _, e := range ready.Entries {
		o.disk[e.Index] = e
	}
	for i := ready.Entries[len(ready.Entries)-1].Index + 1; i <= ready.DeleteThrough; i++ {
		delete(o.disk, i)
	}
	o.stored = make([]entry, len(o.disk))
	for index, e := range o.disk {
		o.stored[index-1] = entry{e.Term, string(e.Data)}
	}
}

func wrapOurs(m raft.Message) envelope[raft.Message] {
	return envelope[raft.Message]{
		from: m.From, to: m.To, term: m.Term, voting: m.Kind == raft.Vote || m.Kind == raft.VoteReply,
		accepts: m.Kind == raft.AppendReply && !m.Rejected, index: m.Index,
		through: func(last raft.Index) raft.Message {
			cut := m
			cut.Entries = slices.DeleteFunc(slices.Clone(m.Entries), func(e raft.Entry) bool { return e.Index > last })
			return cut
		},
	}
}

func (o *ours) outcome() outcome {
	return outcome{HardState: o.state, Leads: o.raft.Leader() == o.id, Stored: o.stored, Applied: o.applied}
}
