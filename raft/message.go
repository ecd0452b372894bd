package raft

// Kind says what a message is for.
type Kind uint8

// The kinds of message.
const (
	// PreVote asks whether a Vote at Term would succeed, and changes nobody's term.
	PreVote Kind = iota
	PreVoteReply
	Vote
	VoteReply
	// Append carries entries; with none it is a heartbeat.
	Append
	AppendReply
	// TakeOver (etcd's MsgTimeoutNow) tells a follower to campaign at once, on its leader's wish.
	TakeOver
	// Stopped says that the sender must be replaced. With Rejected it takes no further part, and otherwise it is a witness.
	Stopped
)

func (k Kind) String() string {
	return [...]string{"pre-vote", "pre-vote-reply", "vote", "vote-reply", "append", "append-reply", "take-over", "stopped"}[k]
}

// Message goes from one replica to another. It may be lost, late or doubled.
type Message struct {
	Kind     Kind
	From, To ID
	Term     Term
	// Index and LogTerm are a candidate's last entry, or the entry before an Append's first.
	// In an AppendReply, Index is how far the logs match, or the Index of the Append that is rejected.
	// A match that goes beyond the Append comes with its LogTerm, for the leader to check, and a higher commit index as Commit.
	Index   Index
	LogTerm Term
	Entries []Entry
	Commit  Index
	// Replicated is how far every member holds the log.
	Replicated Index
	// Hint and LogTerm, in a rejected AppendReply, are the follower's last entry that could match.
	Hint     Index
	Rejected bool
	// Quiet proposes, or in a reply agrees, to quiesce.
	Quiet bool
	// Doubt is the sender's nonce, and Echo the receiver's: in a VoteReply that of the request, and in an Append
	// that of a doubt which has ended.
	Doubt, Echo Nonce
}

func (m Message) position() Position { return Position{Index: m.Index, Term: m.LogTerm} }
