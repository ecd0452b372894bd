package shard

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// result is what applying a write gave. It becomes a generated message only if it is sent or recorded, and most are neither.
type result struct {
	outcome  api.Outcome
	revision meta.Revision
	// count is an add's sum, a transaction's deletions, a renewed lease's time to live, or the bytes of rows that a load took.
	count   int64
	expires meta.Time
	// time is a transaction's differingTime.
	time    int64
	verdict *api.Verdict
	// resumeKey is the key from which a pass over the shards goes on.
	resumeKey string
	// unnumbered says that the write has no revision of its own.
	unnumbered bool
}

// final reports whether the result ends a client's call. After any other, the client sends the write again.
func (r result) final() bool {
	return r.outcome != api.Outcome_LOCKED && r.outcome != api.Outcome_STRADDLES
}

// fillReply puts the result of a write of this kind into a blank message for its sender.
func (r result) fillReply(reply *api.Result, kind wire.Write_Kind) {
	*reply = api.Result{
		Outcome: r.outcome, Revision: int64(r.revision), Expires: int64(r.expires), Time: r.time, Verdict: r.verdict, Unnumbered: r.unnumbered,
	}
	switch {
	case kind == wire.Write_ADD:
		reply.Sum = r.count
	case kind == wire.Write_RENEW:
		reply.Ttl = r.count
	case kind == wire.Write_LOAD:
		reply.Progress = &api.BulkProgress{LoadedBytes: r.count}
	case r.resumeKey != "":
		reply.Progress = &api.BulkProgress{ResumeKey: []byte(r.resumeKey)}
	default:
		reply.Deletions = r.count
	}
}

// proto is the result as a dedup record keeps it.
func (r result) proto() *wire.Result {
	return &wire.Result{
		Outcome: r.outcome, Revision: int64(r.revision), Count: r.count, Expires: int64(r.expires),
		Time: r.time, Verdict: r.verdict, ResumeKey: []byte(r.resumeKey), Unnumbered: r.unnumbered,
	}
}

func resultFrom(p *wire.Result) result {
	return result{
		outcome: p.GetOutcome(), revision: meta.Revision(p.GetRevision()), count: p.GetCount(), expires: meta.Time(p.GetExpires()),
		time: p.GetTime(), verdict: p.GetVerdict(), resumeKey: string(p.GetResumeKey()), unnumbered: p.GetUnnumbered(),
	}
}
