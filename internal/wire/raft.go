package wire

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

// EntryFrom is an entry as it is stored and sent. It shares the entry's data.
func EntryFrom(e raft.Entry) *Entry {
	entry := &Entry{Term: uint64(e.Term), Data: e.Data}
	if e.Members != nil {
		entry.Membership = MembershipFrom(*e.Members)
	}
	return entry
}

// At is the reverse of EntryFrom.
func (x *Entry) At(index raft.Index) raft.Entry {
	entry := raft.Entry{Index: index, Term: raft.Term(x.Term), Data: x.Data}
	if x.Membership != nil {
		entry.Members = new(x.Membership.Members())
	}
	return entry
}

// MembershipFrom is a membership as it is stored and sent.
func MembershipFrom(m raft.Membership) *Membership {
	ids := meta.Convert[uint64, raft.ID]
	return &Membership{Voters: ids(m.Voters), Outgoing: ids(m.Outgoing), Learners: ids(m.Learners)}
}

// Members is the reverse of MembershipFrom.
func (x *Membership) Members() raft.Membership {
	ids := meta.Convert[raft.ID, uint64]
	return raft.Membership{Voters: ids(x.GetVoters()), Outgoing: ids(x.GetOutgoing()), Learners: ids(x.GetLearners())}
}

// MessageFrom is a shard's Raft message as it is sent.
func MessageFrom(shard meta.ShardID, m raft.Message) *RaftMessage {
	message := &RaftMessage{
		Shard: uint64(shard), Kind: uint32(m.Kind), From: uint64(m.From), To: uint64(m.To), Term: uint64(m.Term),
		Index: uint64(m.Index), LogTerm: uint64(m.LogTerm), Commit: uint64(m.Commit), Replicated: uint64(m.Replicated),
		Hint: uint64(m.Hint), Rejected: m.Rejected, Quiesce: m.Quiet, Doubt: uint64(m.Doubt), Echo: uint64(m.Echo),
	}
	for _, e := range m.Entries {
		message.Entries = append(message.Entries, EntryFrom(e))
	}
	return message
}

// Message is the reverse of MessageFrom.
func (x *RaftMessage) Message() raft.Message {
	m := raft.Message{
		Kind: raft.Kind(x.Kind), From: raft.ID(x.From), To: raft.ID(x.To), Term: raft.Term(x.Term),
		Index: raft.Index(x.Index), LogTerm: raft.Term(x.LogTerm), Commit: raft.Index(x.Commit),
		Replicated: raft.Index(x.Replicated), Hint: raft.Index(x.Hint), Rejected: x.Rejected, Quiet: x.Quiesce,
		Doubt: raft.Nonce(x.Doubt), Echo: raft.Nonce(x.Echo),
	}
	for i, e := range x.Entries {
		m.Entries = append(m.Entries, e.At(m.Index+1+raft.Index(i)))
	}
	return m
}
