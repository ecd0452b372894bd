package raft_test

import (
	"slices"

	"github.com/shardd/shardd/raft"
)

// work is a part of a host's duties that a test can stall.
type work string

const (
	syncing  work = "sync"
	applying work = "apply"
	leaving  work = "leave" // leaving a joint membership
)

// replica is a Raft with its host's disk and state machine.
type replica struct {
	*raft.Raft // nil after a crash
	id         raft.ID

	// durable survives a crash; written is what it will be once the unsynced writes are in it.
	durable, written disk
	unsynced         []raft.Ready
	// The state machine is durable at once, and so as far ahead of the log's disk as a host's could be.
	applied raft.Position
	members raft.Membership

	// past is what the disk held at earlier moments, oldest first, and damaged says that it has gone back to one.
	past    []image
	damaged bool

	stalled  map[work]bool
	suspects map[raft.ID]bool
	told     view
}

// image is all that survives a crash.
type image struct {
	disk    disk
	applied raft.Position
	members raft.Membership
}

func (r *replica) remember() { r.past = append(r.past, image{r.durable, r.applied, r.members}) }

// lose takes a crashed replica's last synced writes from it, which may be none, and leaves it in doubt.
func (r *replica) lose(writes int) {
	if writes > 0 {
		kept := len(r.past) - writes
		then := r.past[kept]
		r.durable, r.applied, r.members = then.disk, then.applied, then.members
		r.past, r.damaged = r.past[:kept], true
	}
	r.durable.state.InDoubt = true
}

func (r *replica) start(config raft.Config) {
	config.Down = func(id raft.ID) bool { return r.suspects[id] }
	r.written, r.unsynced = r.durable, nil
	r.Raft = raft.New(r.id, &config, raft.Saved{
		HardState: r.durable.state, Cut: r.durable.cut, Entries: r.durable.entries,
		Applied: r.applied.Index, Members: r.members,
	})
	r.told = viewOf(r)
}

func (r *replica) crash() { r.Raft = nil }

func (r *replica) write(ready raft.Ready) {
	r.written.write(ready)
	r.unsynced = append(r.unsynced, ready)
}

// sync makes the oldest unsynced write durable.
func (r *replica) sync() {
	r.remember()
	r.durable.write(r.unsynced[0])
	r.damaged = r.damaged && r.durable.state.InDoubt
	r.unsynced = r.unsynced[1:]
	r.Synced()
}

// load fills in the data that Release dropped.
func (r *replica) load(m raft.Message) raft.Message {
	for i, e := range m.Entries {
		m.Entries[i].Data = r.durable.entry(e.Index).Data
	}
	return m
}

func (r *replica) compact(keepEntries int) {
	cut := r.Compact(keepEntries * (entrySize + 8))
	r.durable.cutThrough(cut)
	r.written.cutThrough(cut)
}

// restore is a write too, so the term and vote written before it are durable, though Synced has not said so yet.
func (r *replica) restore(at raft.Position, members raft.Membership) {
	r.applied, r.members = at, members
	r.durable = disk{state: r.written.state, cut: at}
	clear(r.unsynced)
	r.written = r.durable
	r.Restore(at, members)
}

func (r *replica) leaveJoint() {
	members := r.Members()
	members.Outgoing = nil
	if _, err := r.ProposeMembers(members, nil); err != nil {
		panic(err)
	}
}

// suspect sets the host's opinion of a peer's machine, and does what Raft.Quiet asks of it when that changes.
func (r *replica) suspect(peer raft.ID, down bool) {
	r.suspects[peer] = down
	if down && r.Leader() == peer {
		r.ForgetLeader()
	}
	r.Wake()
}

// disk is a replica's stored state and log. Copies are independent.
type disk struct {
	state   raft.HardState
	cut     raft.Position
	entries []raft.Entry
}

func (d *disk) entry(i raft.Index) raft.Entry { return d.entries[i-d.cut.Index-1] }

func (d *disk) position(i raft.Index) raft.Position {
	if i == d.cut.Index {
		return d.cut
	}
	return raft.Position{Index: i, Term: d.entry(i).Term}
}

func (d *disk) last() raft.Position { return d.position(d.cut.Index + raft.Index(len(d.entries))) }

// covers takes an entry below the cut on trust: it was checked when it was applied.
func (d *disk) covers(p raft.Position) bool {
	return p.Index < d.cut.Index || p.Index <= d.last().Index && d.position(p.Index) == p
}

// write deletes only what it is told to, so a DeleteThrough that is too low leaves a stale tail.
func (d *disk) write(ready raft.Ready) {
	if ready.State != nil {
		d.state = *ready.State
	}
	if len(ready.Entries) == 0 {
		return
	}
	before := int(ready.Entries[0].Index - d.cut.Index - 1)
	after := min(max(before+len(ready.Entries), int(ready.DeleteThrough-d.cut.Index)), len(d.entries))
	d.entries = slices.Concat(d.entries[:before], ready.Entries, d.entries[after:])
}

func (d *disk) cutThrough(cut raft.Position) {
	d.entries, d.cut = d.entries[cut.Index-d.cut.Index:], cut
}
