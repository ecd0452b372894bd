package etcdapi

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/forward"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// maxRenewals is how many of a stream's requests are renewed together, and how many more are read meanwhile.
	maxRenewals = 1024
	// A lease that is being revoked is reported as gone only once its keys are, which takes all their shards. Such answers
	// hold up the others of their batch for at most revocationPatience, and then come out of order. Otherwise one shard that
	// is down would cost a client all its leases.
	revocationPatience = 500 * time.Millisecond
	// maxLateAnswers is how many of those a stream may owe before it stops renewing.
	maxLateAnswers = 1024
)

// LeaseKeepAlive renews whatever has gathered while the last batch was renewed, so a client's leases share their log entries.
func (s *leaseServer) LeaseKeepAlive(stream pb.Lease_LeaseKeepAliveServer) error {
	return s.front.converse(stream.Context(), func(ctx context.Context, cluster *kv.Conn) error {
		ctx, end := context.WithCancelCause(ctx)
		defer end(nil)
		k := &keepAlive{front: s.front, cluster: cluster, stream: stream, end: end, late: make(chan struct{}, maxLateAnswers)}
		if err := k.serve(ctx); err != nil {
			end(err)
		}
		k.awaiting.Wait()
		return context.Cause(ctx)
	})
}

// keepAlive is one stream of renewals.
type keepAlive struct {
	front   *Front
	cluster *kv.Conn
	stream  pb.Lease_LeaseKeepAliveServer
	// end ends the stream with an error.
	end context.CancelCauseFunc

	// late is a semaphore for the answers that wait for revocations, each in a goroutine that awaiting counts.
	late     chan struct{}
	awaiting sync.WaitGroup
	sending  sync.Mutex
}

// serve answers requests until the client has sent its last.
func (k *keepAlive) serve(ctx context.Context) error {
	asked := make(chan meta.LeaseID, maxRenewals)
	go k.receive(ctx, asked) // Nothing interrupts it but the end of the call, so it is not waited for.
	for {
		var batch []meta.LeaseID
		select {
		case id, more := <-asked:
			if !more {
				return nil
			}
			batch = append(batch, id)
		case <-ctx.Done():
			return ctx.Err()
		}
		for len(asked) > 0 && len(batch) < maxRenewals {
			batch = append(batch, <-asked)
		}
		if err := k.answer(ctx, batch); err != nil {
			return err
		}
	}
}

func (k *keepAlive) receive(ctx context.Context, asked chan<- meta.LeaseID) {
	defer close(asked)
	for {
		request, err := k.stream.Recv()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				k.end(err)
			}
			return
		}
		select {
		case asked <- meta.LeaseID(request.ID):
		case <-ctx.Done():
			return
		}
	}
}

// answer renews a batch, and answers for each lease in turn.
func (k *keepAlive) answer(ctx context.Context, batch []meta.LeaseID) error {
	header, renewals, err := k.renew(ctx, batch)
	if err != nil {
		return err
	}
	patience, cancel := context.WithTimeout(ctx, revocationPatience)
	defer cancel()
	for _, renewal := range renewals {
		response := &pb.LeaseKeepAliveResponse{Header: header, ID: int64(renewal.ID), TTL: seconds(renewal.TTL)}
		if renewal.Closed {
			err = k.sendOnceRevoked(ctx, patience, response)
		} else {
			err = k.send(response)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// renew reads the header first. A client can then tell that a lease which was renewed still had its keys at that revision.
func (k *keepAlive) renew(ctx context.Context, batch []meta.LeaseID) (*pb.ResponseHeader, []kv.Renewal, error) {
	ctx, cancel := context.WithTimeout(ctx, forward.DefaultTimeout)
	defer cancel()
	header, err := k.front.freshHeader(ctx, k.cluster)
	if err != nil {
		return nil, nil, err
	}
	if err := requireOnLease(ctx, k.cluster, api.Right_WRITE, batch...); err != nil {
		return nil, nil, err
	}
	renewals, err := k.cluster.RenewLeases(ctx, batch)
	return header, renewals, err
}

// sendOnceRevoked sends the answer for a closed lease when its keys are gone. It waits for that until patience ends.
func (k *keepAlive) sendOnceRevoked(ctx, patience context.Context, response *pb.LeaseKeepAliveResponse) error {
	select {
	case k.late <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	done := make(chan struct{})
	k.awaiting.Go(func() {
		defer close(done)
		defer func() { <-k.late }()
		_, _, err := k.cluster.InspectLease(ctx, meta.LeaseID(response.ID), false)
		if err == nil || errors.Is(err, kv.ErrLeaseNotFound) { // A lease that is found has been granted anew since.
			err = k.send(response)
		}
		if err != nil {
			k.end(err)
		}
	})
	select {
	case <-done:
	case <-patience.Done():
	}
	return nil
}

func (k *keepAlive) send(response *pb.LeaseKeepAliveResponse) error {
	k.sending.Lock()
	defer k.sending.Unlock()
	return k.stream.Send(response)
}
