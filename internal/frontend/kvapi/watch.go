package kvapi

import (
	"context"
	"fmt"

	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Watch streams the changes in a range until the caller or the node stops.
// A caller that does not read blocks Send, and the connection then stops reading ahead for it.
func (s *Service) Watch(request *api.WatchRequest, stream api.KV_WatchServer) error {
	keys, err := watchedRange(request)
	if err != nil {
		return toStatus(err)
	}
	cluster, err := s.begin()
	if err != nil {
		return err
	}
	s.end() // A stopping node does not wait for its watches.
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(s.open, cancel)()
	for news, err := range cluster.Watch(ctx, keys, meta.Revision(request.After)) {
		switch {
		case s.open.Err() != nil:
			return errStopping
		case ctx.Err() != nil:
			return status.FromContextError(ctx.Err()).Err()
		case err != nil:
			return toStatus(err)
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
