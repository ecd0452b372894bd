package etcdapi

import (
	"context"

	"github.com/cespare/xxhash/v2"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/semaphore"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/frontend/forward"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// raftTerm is the term in every header. Each shard has terms of its own, and clients only check that this one never falls.
const raftTerm = 1

// Config is the parts of a node that the services use.
type Config struct {
	Calls *forward.Calls
	Book  *peer.AddressBook
	// Secure says that the nodes use TLS.
	Secure bool
	// Survey asks all nodes about themselves, as survey.Surveyor.Take does.
	Survey func(context.Context, *api.SurveyRequest, func(*api.SurveyResponse) error) error
	// Disk gives the bytes that the node's directory takes, and those that it may still take.
	Disk func() (used, free int64)
	// Compact gives back the disk space that the node can spare.
	Compact func(context.Context) error
	// AnswerBytes is the most memory that the rows of one answer may take.
	AnswerBytes int
	// Time gives the cluster's time of day.
	Time func(context.Context) (meta.Time, error)
	// WatchBytes is about the most memory that watches may take, apart from their events.
	WatchBytes int
}

// Front is what the services of one node share.
type Front struct {
	cfg          Config
	largeAnswers *semaphore.Weighted
	leader       leaderProbe
	rollCall     *flow.Memo[roll]
}

// New makes a node's front for etcd's API.
func New(cfg Config) *Front {
	return &Front{cfg: cfg, largeAnswers: semaphore.NewWeighted(maxLargeAnswers), leader: newLeaderProbe(cfg.Calls), rollCall: newRollCall(cfg.Survey)}
}

// checkKind refuses a call in an ordinary cluster. A node that is no member yet cannot tell.
func (f *Front) checkKind() error {
	if record := f.cfg.Book.View().Record; record != nil && !record.Etcd {
		return errOrdinaryCluster
	}
	return nil
}

// once makes a unary call that has one step, within its timeout. The call may fail with an error of package kv, or with a
// gRPC status.
func once[R any](ctx context.Context, f *Front, call func(context.Context, *kv.Conn) (*R, error)) (*R, error) {
	if err := f.checkKind(); err != nil {
		return nil, err
	}
	response, err := forward.Once(ctx, f.cfg.Calls, toStatus, call)
	return response, toStatus(err)
}

// converse serves a stream that lasts for as long as its caller likes. A node that stops does not wait for it, but ends the
// context that serve is given. serve may fail as the call of once may.
func (f *Front) converse(ctx context.Context, serve func(context.Context, *kv.Conn) error) error {
	if err := f.checkKind(); err != nil {
		return err
	}
	cluster, err := f.cfg.Calls.Begin()
	if err != nil {
		return toStatus(err)
	}
	f.cfg.Calls.End()
	ctx, cancel := f.cfg.Calls.UntilDrain(ctx)
	defer cancel()
	ctx, release := f.leader.guard(ctx)
	defer release()
	if err = serve(ctx, cluster); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return toStatus(err)
}

// header makes the header of a response at a revision. The member's id is the node's.
func (f *Front) header(revision meta.Revision) *pb.ResponseHeader {
	self := f.cfg.Book.View().Self
	return &pb.ResponseHeader{
		ClusterId: xxhash.Sum64String(self.ClusterId), MemberId: uint64(self.Node), Revision: int64(revision), RaftTerm: raftTerm,
	}
}

// freshHeader makes the header of a response that has no read or write of its own to take a revision from.
func (f *Front) freshHeader(ctx context.Context, cluster *kv.Conn) (*pb.ResponseHeader, error) {
	history, err := cluster.EtcdHistory(ctx)
	if err != nil {
		return nil, err
	}
	return f.header(history.Current), nil
}
