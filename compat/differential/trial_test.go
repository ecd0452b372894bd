package differential

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/compat/internal/rig"
	"github.com/shardd/shardd/internal/test/expect"
)

var (
	seeds   = flag.Uint64("seeds", 4, "how many seeds to run")
	from    = flag.Uint64("from", 1, "the first seed")
	only    = flag.Uint64("seed", 0, "run only this seed")
	steps   = flag.Int("steps", 1500, "how many steps each seed takes")
	overlap = flag.Bool("overlap", true, "reshape the shards during calls, and not only between them")
	withOdd = flag.Bool("odd", true, "send the requests of odd_test.go too")
)

// stepsPerOrder is how often the shards are reshaped.
const stepsPerOrder = 40

func TestSameAnswers(t *testing.T) {
	first, count := *from, *seeds
	if *only != 0 {
		first, count = *only, 1
	}
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			newTrial(t, seed).run()
		})
	}
}

// side is one of the two stores.
type side struct {
	name  string
	nodes []*grpc.ClientConn
}

func dial(t *testing.T, name string, store *rig.Store) *side {
	s := &side{name: name}
	for _, endpoint := range store.Endpoints {
		conn, err := grpc.NewClient(endpoint,
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30)))
		expect.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		s.nodes = append(s.nodes, conn)
	}
	return s
}

// trial is the run of one seed. What it sends depends only on the seed and on etcd's answers, so it can be replayed.
type trial struct {
	*drawer
	t    *testing.T
	seed uint64
	// sides is etcd and then shardd.
	sides    [2]*side
	reshaper *rig.Reshaper
	ordered  errgroup.Group
	watching *watching
	// calls describes each call so far.
	calls  []string
	events int
}

func newTrial(t *testing.T, seed uint64) *trial {
	store := rig.For(t, rig.Options{Cuts: []string{"b", "c/2", "e"}})
	tr := &trial{
		drawer: &drawer{Rand: rand.New(rand.NewPCG(seed, 0)), revision: 1}, t: t, seed: seed,
		sides: [2]*side{dial(t, "etcd", rig.Oracle(t)), dial(t, "shardd", store)}, reshaper: store.Reshaper(seed, keys),
	}
	t.Cleanup(func() { _ = tr.ordered.Wait() }) // An order that outlives a failed trial is cut off.
	return tr
}

func (tr *trial) run() {
	var menu []func()
	for _, kind := range []struct {
		weight int
		step   func()
	}{
		{20, func() { tr.send(tr.rangeRequest()) }},
		{5, func() { tr.rangeStream(tr.streamRequest()) }},
		{24, func() { tr.send(tr.putRequest(tr.key())) }},
		{4, func() { tr.send(tr.deleteRequest()) }},
		{22, func() { tr.send(tr.txnRequest(0, &footprint{})) }},
		{1, tr.compact},
		{3, tr.grant},
		{1, tr.revoke},
		{5, tr.askOfLeases},
		{4, tr.createWatch},
		{2, tr.cancelWatch},
		{1, tr.watchCompacted},
		{2, tr.settle},
		{5, tr.sendOdd},
	} {
		for range kind.weight {
			menu = append(menu, kind.step)
		}
	}
	tr.watching = tr.openWatching()
	tr.send(everything())
	for step := range *steps {
		if step%stepsPerOrder == 0 {
			tr.reshape()
		}
		pick(tr.drawer, menu...)()
	}
	tr.burst()
	expect.NoError(tr.t, tr.ordered.Wait())
	tr.expire()
	tr.settle()
	tr.send(everything())
	tr.reshaper.Check(tr.t)
	tr.t.Logf("%d calls and %d events were equal, up to revision %d", len(tr.calls), tr.events, tr.revision)
}

// reshape gives the next order once the last is done, so that a slow machine sees as many as a fast one.
func (tr *trial) reshape() {
	expect.NoError(tr.t, tr.ordered.Wait())
	tr.ordered.Go(func() error { return tr.reshaper.Step(tr.t.Context()) })
	if !*overlap {
		expect.NoError(tr.t, tr.ordered.Wait())
	}
}

// node picks the connection for the latest call. Calls go to each node in turn.
func (tr *trial) node(s *side) *grpc.ClientConn { return s.nodes[len(tr.calls)%len(s.nodes)] }

// call is one exchange with a node.
type call func(ctx context.Context, node *grpc.ClientConn) (proto.Message, error)

// both makes a call on each side, and ends the test unless the outcomes are equal. It returns etcd's answer, or nil for an error.
func (tr *trial) both(name string, request proto.Message, do call) proto.Message {
	tr.note(name, request)
	ctx, cancel := context.WithTimeout(tr.t.Context(), rig.Generous)
	defer cancel()
	var outcomes [2]outcome
	var calling errgroup.Group
	for i, s := range tr.sides {
		calling.Go(func() error {
			outcomes[i].answer, outcomes[i].err = do(ctx, tr.node(s))
			return nil
		})
	}
	_ = calling.Wait() // The errors are in the outcomes.
	// A fault that both sides show is no agreement.
	if code := status.Code(outcomes[0].err); code == codes.Unknown || code == codes.DeadlineExceeded || code == codes.Unavailable {
		tr.fail("etcd itself failed: %v", outcomes[0].err)
	}
	for _, o := range outcomes {
		if o.err == nil {
			allowFor(request, o.answer)
		}
	}
	tr.compare("the answer to the last call", outcomes[0], outcomes[1])
	if outcomes[0].err != nil {
		return nil
	}
	if answer, ok := outcomes[0].answer.(interface{ GetHeader() *pb.ResponseHeader }); ok {
		tr.revision = max(tr.revision, answer.GetHeader().GetRevision())
	}
	return outcomes[0].answer
}
