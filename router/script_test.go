package router

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	epoch = 1_800_000_000_000_000
	ms    = time.Millisecond
)

var allNodes = []meta.NodeID{1, 2, 3, 4}

// script plays the nodes n1 to n4 to a dispatcher. Shards are on n1 to n3.
type script struct {
	*Dispatcher
	t *testing.T
}

// sent is a request with the node that it went to.
type sent struct {
	*api.Request
	node     meta.NodeID
	observed int64
}

func newScript(t *testing.T, known ...*api.Route) script {
	s := script{Dispatcher: New(rand.New(rand.NewPCG(1, 2))), t: t}
	for _, node := range allNodes {
		s.AddNode(node)
	}
	s.tell(4, known...)
	return s
}

// oneShard is a script that knows shard 2, which holds every key and is led by n1 in term 1.
func oneShard(t *testing.T) script { return newScript(t, ledBy(1, 1)) }

func ledBy(leader meta.NodeID, term uint64) *api.Route {
	return &api.Route{Shard: describe(2, "", "", 1).Proto(), Leader: uint32(leader), Term: term}
}

func describe(id meta.ShardID, start, end string, generation meta.Generation) meta.Descriptor {
	voters := []meta.ReplicaID{meta.NewReplicaID(1, 1), meta.NewReplicaID(1, 2), meta.NewReplicaID(1, 3)}
	return meta.Descriptor{ID: id, Range: meta.Range{Start: start, End: end}, Generation: generation, Voters: voters}
}

// part is a shard of generation 2.
func part(id meta.ShardID, start, end string, leader meta.NodeID) *api.Route {
	return &api.Route{Shard: describe(id, start, end, 2).Proto(), Leader: uint32(leader), Term: 1}
}

func (s script) submit(call *Call) *Call {
	call.Done = func(*Call) {}
	s.Submit(call)
	return call
}

func (s script) get(key string) *Call { return s.submit(&Call{Op: &GetOp{Key: key}}) }

func (s script) put(key string) *Call { return s.submit(&Call{Op: &WriteOp{Key: key}}) }

// drain takes all that the woken nodes are due.
func (s script) drain() (calls, locates []sent) {
	for _, node := range slices.Clone(s.Woken()) {
		for frame := s.Take(node); frame != nil; frame = s.Take(node) {
			for _, request := range frame.Requests {
				if r := (sent{request, node, frame.Observed}); request.GetLocate() != nil {
					locates = append(locates, r)
				} else {
					calls = append(calls, r)
				}
			}
		}
	}
	return calls, locates
}

// expect takes so many requests, Locates aside.
func (s script) expect(count int) []sent {
	s.t.Helper()
	calls, _ := s.drain()
	if len(calls) != count {
		s.t.Fatalf("at %v the requests are %v, want %d", s.clock.now, calls, count)
	}
	return calls
}

func (s script) next() sent {
	s.t.Helper()
	return s.expect(1)[0]
}

// await lets time pass, as a driver would, until there is a request.
func (s script) await() sent {
	s.t.Helper()
	for range 100 {
		if calls, _ := s.drain(); len(calls) > 0 {
			return calls[0]
		}
		s.tickNext()
	}
	s.t.Fatal("no request was sent")
	return sent{}
}

func (s script) tickNext() {
	s.t.Helper()
	at, needed := s.NextTick()
	if !needed {
		s.t.Fatal("no tick is wanted")
	}
	s.Tick(at)
}

func (s script) reply(to sent, reply *api.Reply) {
	reply.Id = to.Id
	s.Receive(to.node, &api.ReplyFrame{Clock: epoch + s.clock.now.Microseconds(), Uptime: epoch + s.clock.now.Microseconds(), Replies: []*api.Reply{reply}})
}

// tell answers a Locate.
func (s script) tell(node meta.NodeID, routes ...*api.Route) {
	s.reply(sent{Request: &api.Request{}, node: node}, &api.Reply{Routes: routes})
}

func (s script) answer(to sent, outcomes ...api.Outcome) {
	reply := &api.Reply{}
	for _, outcome := range outcomes {
		reply.Results = append(reply.Results, &api.Result{Outcome: outcome, Revision: epoch})
	}
	s.reply(to, reply)
}

func (s script) refuse(to sent, reason api.Refusal_Reason, routes ...*api.Route) {
	s.reply(to, &api.Reply{Refusal: &api.Refusal{Reason: reason}, Routes: routes})
}

// wantEnd checks that a call has finished with exactly one kind of error, or with none.
func (s script) wantEnd(call *Call, want error) {
	s.t.Helper()
	if !call.finished || want == nil && call.Err != nil {
		s.t.Fatalf("finished is %v with error %v, want an end with %v", call.finished, call.Err, want)
	}
	for _, kind := range []error{ErrUnavailable, ErrUnknownOutcome, ErrInvalid, ErrCompacted, ErrPermission} {
		if errors.Is(call.Err, kind) != errors.Is(want, kind) {
			s.t.Fatalf("the error is %v, want %v", call.Err, want)
		}
	}
}

func (r sent) keys() (keys []string) {
	for _, key := range slices.Concat(r.GetGets().GetKeys(), r.GetSplit().GetKeys()) {
		keys = append(keys, string(key))
	}
	for _, write := range r.GetWrites().GetWrites() {
		keys = append(keys, string(write.Key))
	}
	return keys
}

func nodesOf(requests []sent) (nodes []meta.NodeID) {
	for _, r := range requests {
		nodes = append(nodes, r.node)
	}
	slices.Sort(nodes)
	return nodes
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func sameList[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
