package raft_test

import (
	"fmt"
	"strings"

	"github.com/shardd/shardd/raft"
)

// view is the part of a replica's state whose changes are told.
type view struct {
	role, members string
	commit        raft.Index
	quiet         bool
	inDoubt       bool
	stopped       error
}

func viewOf(r *replica) view {
	status := r.Status()
	return view{
		role: describeRole(status), members: describeMembers(r.Members()), commit: status.Commit,
		quiet: r.Quiet(), inDoubt: r.InDoubt(), stopped: r.Stopped(),
	}
}

func (c *cluster) tellChanges(r *replica) {
	was, now := r.told, viewOf(r)
	r.told = now
	var changes []string
	note := func(changed bool, text string) {
		if changed {
			changes = append(changes, text)
		}
	}
	note(was.quiet && !now.quiet, "awake")
	note(was.role != now.role, now.role)
	note(was.members != now.members, "members "+now.members)
	note(was.commit != now.commit, fmt.Sprint("commit ", now.commit))
	note(was.inDoubt && !now.inDoubt, "out of doubt")
	note(was.stopped == nil && now.stopped != nil, fmt.Sprint("stops: ", now.stopped))
	note(!was.quiet && now.quiet, "quiet")
	if len(changes) > 0 {
		c.tell(r, "%s", strings.Join(changes, ", "))
	}
}

func name(id raft.ID) string { return fmt.Sprint("n", id) }

func describePosition(p raft.Position) string { return fmt.Sprintf("%d@%d", p.Index, p.Term) }

func describeRole(s raft.Status) string {
	switch {
	case s.Role != raft.Follower:
		return fmt.Sprintf("%v in term %d", s.Role, s.Term)
	case s.Leader == 0:
		return fmt.Sprintf("no leader in term %d", s.Term)
	default:
		return fmt.Sprintf("follows %s in term %d", name(s.Leader), s.Term)
	}
}

func describeMembers(m raft.Membership) string {
	var words []string
	list := func(ids []raft.ID, title ...string) {
		if len(ids) > 0 {
			words = append(words, title...)
		}
		for _, id := range ids {
			words = append(words, name(id))
		}
	}
	list(m.Voters)
	list(m.Outgoing, "outgoing")
	list(m.Learners, "learners")
	return "(" + strings.Join(words, " ") + ")"
}

// describeLog gives each entry's term, followed by its data, or by * for a change of membership.
func describeLog(d disk) string {
	var words []string
	if d.cut.Index > 0 {
		words = append(words, ".."+describePosition(d.cut))
	}
	for _, e := range d.entries {
		word := fmt.Sprintf("%d%s", e.Term, e.Data)
		if e.Members != nil {
			word += "*"
		}
		words = append(words, word)
	}
	return "[" + strings.Join(words, " ") + "]"
}

func describeMessage(m raft.Message) string {
	at := describePosition(raft.Position{Index: m.Index, Term: m.LogTerm})
	var text string
	switch {
	case m.Kind == raft.PreVote || m.Kind == raft.Vote:
		text = fmt.Sprintf("%v term=%d last=%s", m.Kind, m.Term, at)
	case m.Kind == raft.Append:
		text = fmt.Sprintf("%s after=%s commit=%d", describeEntries(m.Entries), at, m.Commit)
	case m.Kind == raft.TakeOver || m.Kind == raft.Stopped:
		text = m.Kind.String()
	case m.Kind == raft.AppendReply && !m.Rejected:
		text = fmt.Sprint("ack ", m.Index)
	case m.Kind == raft.AppendReply && m.Index > 0:
		text = fmt.Sprintf("reject %d hint=%d@%d", m.Index, m.Hint, m.LogTerm)
	case m.Rejected:
		text = fmt.Sprint("refuse term=", m.Term)
	default:
		text = "grant"
	}
	if m.Doubt != 0 {
		text += " in-doubt"
	}
	if m.Quiet {
		text += " quiet"
	}
	return text
}

func describeEntries(entries []raft.Entry) string {
	if len(entries) == 0 {
		return "heartbeat"
	}
	words := []string{"append"}
	for _, e := range entries {
		words = append(words, describePosition(raft.Position{Index: e.Index, Term: e.Term}))
	}
	return strings.Join(words, " ")
}
