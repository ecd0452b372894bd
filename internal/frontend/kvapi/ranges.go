package kvapi

import (
	"context"
	"fmt"

	"github.com/shardd/shardd/api"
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
		return toStatus(err)
	}
	cluster, err := s.begin()
	if err != nil {
		return err
	}
	defer s.end()
	job := newJob(stream.Context())
	defer job.stall.Close()
	for page, err := range cluster.ScanSteps(job, query, job.step) {
		job.stall.Pause() // A caller that is slow to read is no stall.
		if err != nil {
			return toStatus(err)
		}
		for rows := range responses(page.Rows) {
			if err := stream.Send(&api.ScanResponse{Rows: rows, Revision: int64(page.Revision)}); err != nil {
				return err
			}
		}
		job.step()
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

// DeleteRange deletes a range in pieces. It may take any time while it makes progress.
func (s *Service) DeleteRange(ctx context.Context, request *api.DeleteRangeRequest) (*api.DeleteRangeResponse, error) {
	keys, err := rangeToDelete(request)
	if err != nil {
		return nil, toStatus(err)
	}
	cluster, err := s.begin()
	if err != nil {
		return nil, err
	}
	defer s.end()
	job := newJob(ctx)
	defer job.stall.Close()
	deleted, err := cluster.DeleteRange(job, keys, func(int64, meta.Revision) { job.step() })
	if err != nil {
		return nil, toStatus(err)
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
