package server_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/client"
)

// watchRig is an etcd cluster whose keys are cut at "m", and a caller of its first node.
type watchRig struct {
	*rig
	nodes []*node
	conn  *grpc.ClientConn
	kv    pb.KVClient
}

func newWatchRig(r *rig, nodes int) watchRig {
	r.etcd = true
	w := watchRig{rig: r, nodes: r.cluster(nodes, nodes)}
	r.must(r.dial(w.nodes[0]).Admin().Split(r.ctx, "m"))
	w.conn = r.plain(w.nodes[0])
	w.kv = pb.NewKVClient(w.conn)
	return w
}

// write makes one transaction of operations such as "k=v", and "a-z" for the deletion of a range.
func (r watchRig) write(ops ...string) {
	r.Helper()
	request := &pb.TxnRequest{}
	for _, text := range ops {
		op := &pb.RequestOp{}
		if key, value, isPut := strings.Cut(text, "="); isPut {
			op.Request = &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: []byte(value)}}
		} else {
			key, end, _ := strings.Cut(text, "-")
			op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}}
		}
		request.Success = append(request.Success, op)
	}
	_, err := r.kv.Txn(r.ctx, request)
	r.must(err)
}

// watchCaller is one stream of watches.
type watchCaller struct {
	*rig
	pb.Watch_WatchClient
}

func (r watchRig) open(ctx context.Context, conn *grpc.ClientConn) watchCaller {
	r.Helper()
	stream, err := pb.NewWatchClient(conn).Watch(ctx, grpc.MaxCallRecvMsgSize(64<<20))
	r.must(err)
	return watchCaller{r.rig, stream}
}

func (c watchCaller) create(request *pb.WatchCreateRequest) {
	c.must(c.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}))
}

func (c watchCaller) cancel(id int64) {
	c.must(c.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}))
}

func (c watchCaller) askProgress() {
	c.must(c.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}))
}

func (c watchCaller) next() *pb.WatchResponse {
	c.Helper()
	response, err := c.Recv()
	c.must(err)
	return response
}

// want takes the next responses, and compares them with a line for each event, and for each response without any.
func (c watchCaller) want(lines ...string) {
	c.Helper()
	var got []string
	for len(got) < len(lines) {
		got = append(got, watchLines(c.next())...)
	}
	if strings.Join(got, "\n") != strings.Join(lines, "\n") {
		c.Fatalf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(lines, "\n"))
	}
}

func watchLines(response *pb.WatchResponse) (lines []string) {
	row := func(kv *mvccpb.KeyValue) string {
		return fmt.Sprintf("%s=%s@%d,%d,v%d", kv.Key, kv.Value, kv.ModRevision, kv.CreateRevision, kv.Version)
	}
	for _, event := range response.Events {
		line := fmt.Sprintf("%d: %v %s", response.WatchId, event.Type, row(event.Kv))
		if event.PrevKv != nil {
			line += " was " + row(event.PrevKv)
		}
		lines = append(lines, line)
	}
	what := "progress"
	switch {
	case len(lines) > 0:
		return lines
	case response.CompactRevision != 0 && response.Canceled:
		what = fmt.Sprint("compacted to ", response.CompactRevision)
	case response.Created && response.Canceled:
		what = "refused"
	case response.Created:
		what = "created"
	case response.Canceled:
		what = "canceled"
	}
	return []string{strings.TrimSpace(fmt.Sprintf("%d: %s at %d %s", response.WatchId, what, response.Header.Revision, response.CancelReason))}
}

func allKeysFrom(revision int64) *pb.WatchCreateRequest {
	return &pb.WatchCreateRequest{RangeEnd: []byte{0}, StartRevision: revision}
}

func TestEtcdWatchesGetTheirIDsAndRefusalsAsInEtcd(t *testing.T) {
	r := newWatchRig(newRig(t), 1)
	c := r.open(r.ctx, r.conn)
	c.askProgress() // A stream without watches gets no answer.
	c.create(&pb.WatchCreateRequest{Key: []byte("a")})
	c.create(&pb.WatchCreateRequest{Key: []byte("b"), WatchId: 1})
	c.create(&pb.WatchCreateRequest{Key: []byte(strings.Repeat("long", 5000))})
	c.create(&pb.WatchCreateRequest{Key: []byte("b"), WatchId: 2})
	c.create(&pb.WatchCreateRequest{Key: []byte("b"), RangeEnd: []byte("b")})
	c.create(&pb.WatchCreateRequest{Key: []byte("b"), StartRevision: -1})
	c.cancel(7)
	c.cancel(0)
	c.askProgress()
	c.must(c.CloseSend())
	c.want("0: created at 1", "1: created at 1", "2: created at 1",
		"-1: refused at 1 mvcc: duplicate watch ID provided on the WatchStream", "-1: refused at 1 mvcc: watcher range is empty",
		"-1: refused at 1 etcdserver: mvcc: required revision has been compacted", "0: canceled at 1", "-1: progress at 1")
	r.write("a=1", "b=2")
	c.want("1: PUT b=2@2,2,v1")
}

func TestAnEtcdWatchStartsAnywhereInTheHistoryOrAfterIt(t *testing.T) {
	r := newWatchRig(newRig(t), 3)
	r.write("z=1", "a=1")
	r.write("b=1", "z=2")
	r.write("y-zz", "c=1", "a-c")
	c := r.open(r.ctx, r.conn)
	whole := allKeysFrom(1)
	whole.PrevKv = true
	c.create(whole)
	c.want("0: created at 4", "0: PUT z=1@2,2,v1", "0: PUT a=1@2,2,v1", "0: PUT b=1@3,3,v1", "0: PUT z=2@3,2,v2 was z=1@2,2,v1",
		"0: DELETE z=@4,0,v0 was z=2@3,2,v2", "0: PUT c=1@4,4,v1", "0: DELETE a=@4,0,v0 was a=1@2,2,v1", "0: DELETE b=@4,0,v0 was b=1@3,3,v1")

	_, err := r.kv.Compact(r.ctx, &pb.CompactionRequest{Revision: 3})
	r.must(err)
	c = r.open(r.ctx, r.conn)
	c.create(allKeysFrom(2))
	c.want("0: created at 4", "0: compacted to 3 at 0")
	c.cancel(0)
	puts := allKeysFrom(3)
	puts.PrevKv = true // No key had a value before, but for one that the compaction has taken.
	puts.Filters = []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NODELETE}
	c.create(puts)
	c.want("0: canceled at 4", "1: created at 4", "1: PUT b=1@3,3,v1", "1: PUT z=2@3,2,v2", "1: PUT c=1@4,4,v1")

	c = r.open(r.ctx, r.conn)
	deletions := allKeysFrom(7)
	deletions.Filters = []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}
	c.create(deletions)
	c.want("0: created at 4")
	r.write("c")
	r.write("d=1")
	r.write("e=1", "d")
	c.want("0: DELETE d=@7,0,v0")
}

func TestALargeRevisionReachesAnEtcdWatchWholeOrAsFragments(t *testing.T) {
	r := newWatchRig(newRig(t), 1)
	const keys = 12
	for i := range keys {
		r.write(fmt.Sprintf("%c=%s", 'd'+i, strings.Repeat("v", 500<<10)))
	}
	r.write("a-z")
	for fragment, sizes := range map[bool]string{false: "[12]", true: "[4 4 4]"} {
		c, request := r.open(r.ctx, r.conn), allKeysFrom(keys+2)
		request.PrevKv, request.Fragment = true, fragment
		c.create(request)
		c.want("0: created at 14")
		var got []int
		for more := true; more; {
			response := c.next()
			got, more = append(got, len(response.Events)), response.Fragment
			if response.Header.Revision != keys+2 || len(response.Events[0].PrevKv.Value) != 500<<10 {
				t.Errorf("a response at %d has a previous value of %d bytes", response.Header.Revision, len(response.Events[0].PrevKv.Value))
			}
		}
		if fmt.Sprint(got) != sizes {
			t.Errorf("with fragment %v the responses have %v events, want %v", fragment, got, sizes)
		}
	}
}

func TestTheProgressOfAnEtcdStreamComesAfterAllEarlierEventsAndBeforeAllLaterOnes(t *testing.T) {
	r := newWatchRig(newRig(t), 3)
	c := r.open(r.ctx, r.conn)
	for id, key := range []string{"a", "idle", "z"} {
		c.create(&pb.WatchCreateRequest{Key: []byte(key)})
		c.want(fmt.Sprint(id, ": created at 1"))
	}
	ctx, stop := context.WithCancel(r.ctx)
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for _, key := range []string{"a", "z"} {
		writers.Go(func() {
			for ctx.Err() == nil {
				_, _ = r.kv.Put(ctx, &pb.PutRequest{Key: []byte(key)})
			}
		})
	}
	var shown, announced int64
	for events, rounds := 0, 0; events < 100 || rounds < 30; rounds++ {
		c.askProgress()
		response := c.next()
		for ; response.WatchId != -1; response = c.next() {
			events += len(response.Events)
			shown = max(shown, response.Header.Revision)
			if first := response.Events[0].Kv.ModRevision; first <= announced {
				t.Fatalf("an event at %d came after progress to %d", first, announced)
			}
		}
		if announced = response.Header.Revision; announced < shown {
			t.Fatalf("progress to %d came after revision %d", announced, shown)
		}
		shown = announced
	}
}

func TestAnEtcdWatchIsToldOfProgressUnasked(t *testing.T) {
	r := newWatchRig(newRig(t), 1)
	asking, notified := r.open(r.ctx, r.conn), r.open(r.ctx, r.conn)
	notified.create(&pb.WatchCreateRequest{Key: []byte("a"), ProgressNotify: true})
	notified.want("0: created at 1")
	asking.create(&pb.WatchCreateRequest{Key: []byte("a")})
	asking.askProgress()
	asking.want("0: created at 1", "-1: progress at 1")
	for _, revision := range []string{"2", "3"} {
		r.write("z=1")
		asking.askProgress()
		asking.want("-1: progress at " + revision)
	}
	r.write("z=1")
	asking.want("-1: progress at 4")
	notified.want("0: progress at 4")
}

func TestAnEtcdWatchNeedsItsGrantForAsLongAsItRuns(t *testing.T) {
	r := newWatchRig(newSecureRig(t, "alice"), 1)
	r.grant(r.nodes[0], "alice", client.RightRead, "a")
	r.grant(r.nodes[0], "alice", client.RightRead, "z")
	c := r.open(r.ctx, r.plainAs(r.nodes[0], "alice"))
	denial := rpctypes.ErrGRPCPermissionDenied.Error()
	c.create(allKeysFrom(0))
	c.create(&pb.WatchCreateRequest{Key: []byte("a")})
	c.create(&pb.WatchCreateRequest{Key: []byte("z")})
	c.want("-1: refused at 1 "+denial, "0: created at 1", "1: created at 1")
	_, err := r.dial(r.nodes[0]).Admin().Revoke(r.ctx, client.Grant{User: "alice", Right: client.RightRead, Prefix: "a"})
	r.must(err)
	c.want("0: canceled at 1 " + denial)
	r.write("a=secret", "z=1")
	c.want("1: PUT z=1@2,2,v1")
}

func TestAnEtcdStreamThatRequiresALeaderEndsWithoutOne(t *testing.T) {
	r := newWatchRig(newRig(t), 3)
	c := r.open(metadata.AppendToOutgoingContext(r.ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader), r.conn)
	c.create(allKeysFrom(0))
	c.want("0: created at 1")
	r.must(r.nodes[1].Close())
	r.write("a=1")
	c.want("0: PUT a=1@2,2,v1")
	r.must(r.nodes[2].Close())
	_, err := c.Recv()
	r.wantError(err, rpctypes.ErrGRPCNoLeader)
}

func TestANodeRefusesMoreEtcdWatchesThanItsMemoryAllows(t *testing.T) {
	r := newWatchRig(newRig(t), 1)
	c, request := r.open(r.ctx, r.conn), &pb.WatchCreateRequest{Key: []byte(strings.Repeat("k", 1<<20))}
	made := 0
	for c.create(request); !c.next().Canceled; c.create(request) {
		if made++; made > 10 {
			t.Fatal("a node with 64 MiB took watches with 20 MiB of bounds")
		}
	}
	c.cancel(0)
	c.create(request)
	c.want("0: canceled at 1", fmt.Sprint(made, ": created at 1"))
}
