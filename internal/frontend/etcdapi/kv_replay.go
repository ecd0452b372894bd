package etcdapi

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// replayer works out the results of a committed transaction's steps. It reads only what a step has asked to see.
type replayer struct {
	cluster *kv.Conn
	view    *kv.View
	commit  kv.Commit
	lister  lister
	// deletionsKnown says that the commit has counted the keys of each deletion.
	deletionsKnown bool
	// changed says that a step so far has changed a key.
	changed bool
}

// replay fills in the result of each step, and returns the revision for the transaction's header.
func replay(ctx context.Context, cluster *kv.Conn, steps []step, commit kv.Commit, room *room) (meta.Revision, error) {
	r := replayer{
		cluster: cluster, view: cluster.Replay(commit), commit: commit, lister: lister{room: room},
		deletionsKnown: !commit.Failed && countsItsDeletions(steps),
	}
	err := r.view.Prefetch(ctx, r.keysToRead(steps))
	for i := 0; err == nil && i < len(steps); i++ {
		err = r.run(ctx, steps[i], i == len(steps)-1)
	}
	if err != nil {
		return 0, afterCommit(err, commit)
	}
	before, err := r.view.Revision(ctx)
	return max(before, commit.Revision), err
}

// afterCommit makes sure that an error in reading the results does not say that nothing was changed.
func afterCommit(err error, commit kv.Commit) error {
	if commit.Revision == commit.Before {
		return err
	}
	if errors.Is(err, kv.ErrUnavailable) {
		return kv.AsUnknownOutcome(err, "")
	}
	return status.Errorf(codes.Unknown, "the transaction did commit, at revision %d, and only its results are missing: %s",
		commit.Revision, status.Convert(err).Message())
}

// countsItsDeletions reports whether a commit's count of deleted keys is that of its one deletion, which no put comes before.
func countsItsDeletions(steps []step) bool {
	changes := 0
	for _, s := range steps {
		if _, reads := s.request.(*pb.RangeRequest); !reads {
			changes++
		}
		if _, deletes := s.request.(*pb.DeleteRangeRequest); deletes && changes > 1 {
			return false
		}
	}
	return true
}

// keysToRead lists the single keys whose rows the steps need.
func (r *replayer) keysToRead(steps []step) (keys []string) {
	for _, s := range steps {
		var needed bool
		switch request := s.request.(type) {
		case *pb.RangeRequest:
			needed = isOneKey(request) && request.Revision <= 0
		case *pb.PutRequest:
			needed = request.PrevKv
		case *pb.DeleteRangeRequest:
			needed = isOneKey(request) && (request.PrevKv || !r.deletionsKnown)
		}
		if needed {
			keys = append(keys, string(s.request.(keyed).GetKey()))
		}
	}
	return keys
}

// run fills in one step's result, and lays its change over the view for the steps that follow.
func (r *replayer) run(ctx context.Context, s step, last bool) (err error) {
	header := &pb.ResponseHeader{}
	switch request := s.request.(type) {
	case *pb.RangeRequest:
		view := r.view
		if request.Revision > 0 {
			view = r.cluster.ViewAt(meta.Revision(request.Revision))
		}
		response, err := r.lister.list(ctx, view, request)
		if err != nil {
			return err
		}
		response.Header = header
		s.result.Response = &pb.ResponseOp_ResponseRange{ResponseRange: response}
	case *pb.PutRequest:
		response := &pb.PutResponse{Header: header}
		s.result.Response = &pb.ResponseOp_ResponsePut{ResponsePut: response}
		err = r.put(ctx, request, response)
	case *pb.DeleteRangeRequest:
		response := &pb.DeleteRangeResponse{Header: header}
		s.result.Response = &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: response}
		err = r.delete(ctx, request, response)
	}
	if err != nil {
		return err
	}
	if !last {
		addChange(&r.view.Branch, s.request)
	}
	revision := r.commit.Revision
	if !r.changed {
		revision, err = r.view.Revision(ctx)
	}
	header.Revision = int64(revision)
	return err
}

func (r *replayer) put(ctx context.Context, request *pb.PutRequest, response *pb.PutResponse) error {
	r.changed = true
	if !request.PrevKv {
		return nil
	}
	row, err := r.view.Get(ctx, string(request.Key))
	if row == nil {
		return err
	}
	response.PrevKv = keyValueOf(row)
	return r.lister.room.take(ctx, response.PrevKv)
}

func (r *replayer) delete(ctx context.Context, request *pb.DeleteRangeRequest, response *pb.DeleteRangeResponse) (err error) {
	switch {
	case r.deletionsKnown && (r.commit.Deletions == 0 || !request.PrevKv):
		response.Deleted = r.commit.Deletions
	case request.PrevKv:
		listed, err := r.lister.list(ctx, r.view, &pb.RangeRequest{Key: request.Key, RangeEnd: request.RangeEnd})
		if err != nil {
			return err
		}
		response.PrevKvs, response.Deleted = listed.Kvs, listed.Count
	default:
		response.Deleted, err = r.view.Count(ctx, keysOf(request))
	}
	r.changed = r.changed || response.Deleted > 0
	return err
}
