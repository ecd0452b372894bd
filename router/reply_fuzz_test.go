package router

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/protofuzz"
)

// liar answers a dispatcher with good replies that the tape has changed.
type liar struct {
	script
	tape *protofuzz.Tape
	// ends counts how often each call has finished.
	ends    map[*Call]int
	watches []*Watch
}

var liarRoutes = []*api.Route{part(2, "", "m", 1), part(3, "m", "", 2)}

func (l *liar) start(call *Call, then func(*Call)) {
	l.ends[call] = 0
	call.Done = func(*Call) {
		l.ends[call]++
		then(call)
	}
	l.Submit(call)
}

func (l *liar) startSome() {
	key := protofuzz.OneOf(l.tape, "a", "m", "z")
	transaction := &api.Transaction{Then: []*api.Write{{Key: []byte("a")}, {Kind: api.Write_ADD, Key: []byte(key + "z")}}}
	transact := &api.Write{Kind: api.Write_TRANSACT, Sequence: 1, Key: []byte("a"), Transaction: transaction}
	overdue := &api.Attempt{Id: make([]byte, len(meta.AttemptID{})), PrimaryKey: []byte("a"), Deadline: epoch, Prepared: []*api.Span{{Start: []byte(key)}}}
	switch call := protofuzz.OneOf(l.tape,
		&Call{Op: &GetOp{Key: key}},
		&Call{Op: &WriteOp{Key: key}},
		&Call{Op: &WriteOp{Key: "a", Change: Change{Kind: api.Write_TRANSACT, Transaction: transaction}}},
		&Call{Op: &SplitOp{Keys: []string{key, "zz"}}},
		&Call{Op: &MergeOp{Key: key}},
		&Call{Op: &TransferOp{Shard: meta.DescriptorFrom(liarRoutes[0].Shard), To: 2}},
		&Call{Op: &ReadOp{Snapshot: NewSnapshot(0), Keys: []string{"0", key, "zz"}}},
		&Call{Op: &CoverOp{Snapshot: NewSnapshot(0), Range: meta.Range{Start: key}}},
		&Call{Op: &CoordinateOp{Task: &meta.CoordinatorTask{Now: epoch, Overdue: overdue}}},
		&Call{Op: &CoordinateOp{Task: &meta.CoordinatorTask{Now: epoch, Coordinate: &api.Coordinate{Writes: &api.Writes{Writes: []*api.Write{transact}}}}}},
		&Call{Op: &PageOp{}},
		&Call{Op: &pollOp{}},
	); call.Op.(type) {
	case *PageOp:
		l.scanOn(NewScan(Query{Range: meta.Range{Start: key}, Reverse: l.tape.Pick(2) == 1, Limit: int64(l.tape.Pick(3))}), 5)
	case *pollOp:
		l.watches = append(l.watches, l.Watch(meta.Range{Start: key}, protofuzz.OneOf[meta.Revision](l.tape, 0, epoch-1), func() {}))
	default:
		l.start(call, l.checkAnswered)
	}
}

func (l *liar) scanOn(scan *Scan, pages int) {
	l.start(scan.Next(l.Dispatcher), func(call *Call) {
		if _, err := scan.Finish(call); err == nil && !scan.Done() && pages > 1 {
			l.scanOn(scan, pages-1)
		}
	})
}

// checkAnswered looks at what a caller would use without checking.
func (l *liar) checkAnswered(call *Call) {
	missing := false
	switch op := call.Op.(type) {
	case *GetOp, *WriteOp:
		missing = call.Answer() == nil
	case *ReadOp:
		missing = len(op.Results) != len(op.Keys) || slices.Contains(op.Results, nil)
	}
	if missing && call.Err == nil {
		l.t.Fatalf("a call of %T has neither an answer nor an error", call.Op)
	}
}

func (l *liar) goodReply(to sent) *api.Reply {
	reply := &api.Reply{Id: to.Id}
	switch l.tape.Pick(8) {
	case 6:
		reply.Refusal, reply.Routes = &api.Refusal{Reason: api.Refusal_Reason(l.tape.Pick(7)), Down: []uint32{3}}, liarRoutes
		return reply
	case 7:
		reply.Routes = []*api.Route{{Shard: describe(2, "", "", meta.Generation(l.tape.Pick(5))).Proto(), Leader: 3, Term: 2}}
	}
	outcome := api.Outcome(max(l.tape.Pick(32)-20, 0))
	for range len(to.keys()) + len(to.GetRead().GetKeys()) + len(to.GetCoordinate().GetWrites().GetWrites()) {
		reply.Results = append(reply.Results, &api.Result{Outcome: outcome, Revision: epoch, Value: []byte("1"), Reason: "1", Verdict: &api.Verdict{}})
	}
	switch to.Op.(type) {
	case *api.Request_Locate:
		reply.Routes = liarRoutes
	case *api.Request_Split:
		reply.SplitKeys = 1
	case *api.Request_Scan, *api.Request_Read:
		reply.Page = &api.Page{Revision: epoch, Rows: []*api.KeyValue{{Key: []byte("n")}}, Covered: &api.Span{End: []byte("m")}}
		reply.Page.More, reply.Page.Resume = to.Shard == 2, []byte("m")
	case *api.Request_Poll:
		after := to.GetPoll().After
		reply.Changes = &api.Changes{ResolvedTimestamp: after + 2, Events: []*api.Event{{Key: []byte("z"), Revision: after + 1}, {Key: []byte("a"), Revision: after + 2}}}
	}
	return reply
}

// FuzzReceive checks that no reply breaks a dispatcher: each call still ends once, and none is left over.
func FuzzReceive(f *testing.F) {
	for _, tape := range protofuzz.Samples(300, 200) {
		f.Add(tape)
	}
	f.Fuzz(func(t *testing.T, choices []byte) {
		tape := protofuzz.Tape(choices[:min(len(choices), 1000)])
		l := &liar{script: newScript(t, liarRoutes...), tape: &tape, ends: map[*Call]int{}}
		for len(tape) > 0 {
			if tape.Pick(2) == 0 {
				l.startSome()
			}
			calls, locates := l.drain()
			for _, to := range append(calls, locates...) {
				frame := &api.ReplyFrame{Clock: epoch + l.clock.now.Microseconds(), Replies: []*api.Reply{l.goodReply(to)}}
				l.Receive(to.node, protofuzz.Sent(&tape, frame))
			}
			l.Tick(l.clock.now + protofuzz.OneOf(&tape, 0, ms, 200*ms, 5*time.Second))
			l.Finished().Notify()
			for _, watch := range l.watches {
				_, _ = l.TakeNews(watch)
			}
		}
		l.CancelAll(errors.New("closed"))
		l.Finished().Notify()
		for call, ends := range l.ends {
			if ends != 1 {
				t.Errorf("a call of %T ended %d times", call.Op, ends)
			}
		}
		if !l.Idle() {
			t.Errorf("%d calls are left over", l.calls.outstanding)
		}
	})
}
