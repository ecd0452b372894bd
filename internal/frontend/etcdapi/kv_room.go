package etcdapi

import (
	"context"

	"github.com/dustin/go-humanize"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// rowOverhead is about what a row takes in memory beside its key and value.
	rowOverhead = 160
	// A node gathers maxLargeAnswers answers of over largeAnswerBytes at a time. Many callers that each list everything at
	// once would otherwise take more than its memory.
	largeAnswerBytes = 8 << 20
	maxLargeAnswers  = 2
)

// room is what is left of the memory that one answer may take.
type room struct {
	left, whole int
	// large has the node's places for large answers. It is nil once this answer has one.
	large *semaphore.Weighted
}

func (f *Front) newRoom() *room {
	return &room{left: f.cfg.AnswerBytes, whole: f.cfg.AnswerBytes, large: f.largeAnswers}
}

func sizeOf(row *mvccpb.KeyValue) int { return len(row.Key) + len(row.Value) + rowOverhead }

// take counts a row, and refuses it if there is no room. An answer that becomes large waits for a place, which it keeps until
// the context of its call ends.
func (r *room) take(ctx context.Context, row *mvccpb.KeyValue) error {
	if r.left -= sizeOf(row); r.left < 0 {
		return status.Errorf(codes.ResourceExhausted, "the answer is too large: this node holds at most %s for one; "+
			"read it in pages with a limit, or with RangeStream, or give the node more --memory", humanize.IBytes(uint64(r.whole)))
	}
	if places := r.large; places != nil && r.whole-r.left > largeAnswerBytes {
		if err := places.Acquire(ctx, 1); err != nil {
			return err
		}
		r.large = nil
		context.AfterFunc(ctx, func() { places.Release(1) })
	}
	return nil
}

// give undoes take.
func (r *room) give(rows []*mvccpb.KeyValue) {
	for _, row := range rows {
		r.left += sizeOf(row)
	}
}
