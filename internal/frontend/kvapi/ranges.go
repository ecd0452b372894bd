package kvapi

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/forward"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// rangeRequest names keys by a prefix or by bounds.
type rangeRequest interface {
	GetPrefix() []byte
	GetStart() []byte
	GetEnd() []byte
}

// rangeOf returns the keys that a request names.
func rangeOf(request rangeRequest) (meta.Range, error) {
	bounds := meta.Range{Start: string(request.GetStart()), End: string(request.GetEnd())}
	switch prefix := string(request.GetPrefix()); {
	case prefix == "":
		return bounds, nil
	case bounds == meta.Range{}:
		return meta.Prefix(prefix), nil
	}
	return bounds, fmt.Errorf("%w: give either a prefix, or a start and an end", kv.ErrInvalid)
}

// Scan streams one snapshot of a range. It may take any time while its pages keep coming.
func (s *Service) Scan(request *api.ScanRequest, stream api.KV_ScanServer) error {
	query, err := queryOf(request)
	if err != nil {
		return forward.Status(err)
	}
	cluster, err := s.calls.Begin()
	if err != nil {
		return err
	}
	defer s.calls.End()
	job := forward.NewJob(stream.Context())
	defer job.Stall.Close()
	for page, err := range cluster.ScanSteps(job, query, job.Step) {
		job.Stall.Pause() // A caller that is slow to read is no stall.
		if err != nil {
			return forward.Status(err)
		}
		for rows := range responses(page.Rows) {
			if err := stream.Send(&api.ScanResponse{Rows: rows, Revision: int64(page.Revision)}); err != nil {
				return err
			}
		}
		job.Step()
	}
	return nil
}

func queryOf(request *api.ScanRequest) (kv.Query, error) {
	keys, err := rangeOf(request)
	if err != nil {
		return kv.Query{}, err
	}
	query := kv.Query{
		Range: keys, Revision: meta.Revision(request.At), Limit: request.Limit, Reverse: request.Reverse, KeysOnly: request.KeysOnly,
	}
	return kv.Listing(query, string(request.Delimiter), string(request.After))
}

// Sizes streams the sizes of the groups of keys under a prefix. It may take any time while it makes progress.
func (s *Service) Sizes(request *api.SizesRequest, stream api.KV_SizesServer) error {
	cluster, err := s.calls.Begin()
	if err != nil {
		return err
	}
	defer s.calls.End()
	job := forward.NewJob(stream.Context())
	defer job.Stall.Close()
	for run, err := range cluster.Sizes(job, string(request.Prefix), string(request.Delimiter)) {
		job.Stall.Pause()
		if err != nil {
			return forward.Status(err)
		}
		for groups := range slices.Chunk(run, groupsPerResponse) {
			if err := stream.Send(&api.SizesResponse{Groups: groups}); err != nil {
				return err
			}
		}
		job.Step()
	}
	return nil
}

// groupsPerResponse keeps a response of Sizes within 1 MiB, however long its prefixes are.
const groupsPerResponse = 250

// DeleteRange deletes a range in pieces. It may take any time while it makes progress.
func (s *Service) DeleteRange(ctx context.Context, request *api.DeleteRangeRequest) (*api.DeleteRangeResponse, error) {
	keys, err := rangeToDelete(request)
	if err != nil {
		return nil, forward.Status(err)
	}
	cluster, err := s.calls.Begin()
	if err != nil {
		return nil, err
	}
	defer s.calls.End()
	job := forward.NewJob(ctx)
	defer job.Stall.Close()
	deleted, err := cluster.DeleteRange(job, keys, func(kv.Deletion) { job.Step() })
	if err != nil {
		return nil, forward.Status(err)
	}
	return &api.DeleteRangeResponse{Deleted: deleted}, nil
}

// rangeToDelete returns the keys that a deletion names. A field that was left out never widens the range.
func rangeToDelete(request *api.DeleteRangeRequest) (meta.Range, error) {
	keys, err := rangeOf(request)
	switch {
	case err != nil:
	case request.All && keys != meta.Range{}:
		err = fmt.Errorf("%w: all deletes every key, so it takes no prefix and no bound", kv.ErrInvalid)
	case !request.All && len(request.Prefix) == 0 && (keys.Start == "" || keys.End == ""):
		err = fmt.Errorf("%w: a deletion needs a prefix, or both a start and an end; to delete every key, set all", kv.ErrInvalid)
	}
	return keys, err
}

// Watch streams the changes in a range until the caller or the node stops.
// A caller that does not read blocks Send, and the connection then stops reading ahead for it.
func (s *Service) Watch(request *api.WatchRequest, stream api.KV_WatchServer) error {
	keys, err := watchedRange(request)
	if err != nil {
		return forward.Status(err)
	}
	cluster, err := s.calls.Begin()
	if err != nil {
		return err
	}
	s.calls.End() // A stopping node does not wait for its watches.
	ctx, cancel := s.calls.UntilDrain(stream.Context())
	defer cancel()
	for news, err := range cluster.Watch(ctx, keys, meta.Revision(request.After)) {
		switch {
		case errors.Is(context.Cause(ctx), forward.ErrStopping):
			return forward.ErrStopping
		case ctx.Err() != nil:
			return status.FromContextError(ctx.Err()).Err()
		case err != nil:
			return forward.Status(err)
		}
		for events, more := range responses(eventsOf(news)) {
			if err := stream.Send(&api.WatchResponse{Revision: int64(news.Revision), Events: events, More: more}); err != nil {
				return err
			}
		}
	}
	return nil
}

// watchedRange returns the keys that a watch names.
func watchedRange(request *api.WatchRequest) (meta.Range, error) {
	keys, err := rangeOf(request)
	switch key := string(request.Key); {
	case key == "":
		return keys, err
	case keys == meta.Range{}:
		return meta.Only(key), kv.CheckKey(key)
	}
	return keys, fmt.Errorf("%w: give either a key, a prefix, or a start and an end", kv.ErrInvalid)
}

func eventsOf(news kv.News) []*api.Event {
	events := make([]*api.Event, len(news.Events))
	for i, e := range news.Events {
		events[i] = &api.Event{
			Key: []byte(e.Key), Value: e.Value, Revision: int64(news.Revision), Expires: int64(e.Expires), Deleted: e.Deleted,
		}
	}
	return events
}

const (
	// responseBytes is well within the 4 MiB that gRPC's clients take unless told otherwise.
	responseBytes = 1 << 20
	// itemFraming is the most that a list adds to an item: its tag and its length.
	itemFraming = 5
)

// responses cuts a list into runs for one response each, and says of each whether more follow.
// An item that is too large goes alone, and an empty list is one run.
func responses[T interface{ SizeVT() int }](items []T) iter.Seq2[[]T, bool] {
	return func(yield func([]T, bool) bool) {
		start, room := 0, responseBytes
		for i, item := range items {
			size := item.SizeVT() + itemFraming
			if size > room && i > start {
				if !yield(items[start:i], true) {
					return
				}
				start = i
				room = responseBytes
			}
			room -= size
		}
		yield(items[start:], false)
	}
}
