package kv

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"sync"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// sizesAtOnce is how many shards Sizes measures at a time.
	sizesAtOnce = 8
	// sizesAhead is how many groups a shard's part may gather before its turn comes.
	sizesAhead = 4096
)

// Sizes counts the keys under a prefix, and their bytes, in one snapshot. It yields runs of the groups that the delimiter
// makes, in key order, and lastly the keys that are in no group, under the prefix itself. A run may be empty, as a sign
// of progress. An error comes last.
//
// The shards do the counting, so no key or value crosses the network.
func (c *Conn) Sizes(ctx context.Context, prefix, delimiter string) iter.Seq2[[]*api.GroupSize, error] {
	return func(yield func([]*api.GroupSize, error) bool) {
		if err := c.sizes(ctx, prefix, delimiter, func(run []*api.GroupSize) bool { return yield(run, nil) }); err != nil {
			yield(nil, fmt.Errorf("measure: %w", err))
		}
	}
}

func (c *Conn) sizes(ctx context.Context, prefix, delimiter string, yield func([]*api.GroupSize) bool) error {
	query, err := Listing(Query{Range: meta.Prefix(prefix)}, delimiter, "")
	if err != nil {
		return err
	}
	keys := Clip(query.Range)
	if keys.Empty() {
		return nil
	}
	at, release, err := c.Pin(ctx, keys)
	if err != nil {
		return err
	}
	defer release()
	request := &api.ScanPage{Revision: int64(at), Sizes: true, Delimiter: []byte(delimiter), PrefixLength: uint32(query.PrefixLength)}
	sum := groupSum{ungrouped: &api.GroupSize{Prefix: []byte(prefix)}}
	for page, err := range (Bulk{calls: c.calls}).pagesAhead(ctx, keys, request) {
		if err != nil {
			return err
		}
		if !yield(sum.add(page.Sizes)) {
			return nil
		}
	}
	yield(sum.finish())
	return nil
}

// pagesAhead yields a range's pages of sizes in key order, while it asks the next few shards for theirs.
func (b Bulk) pagesAhead(ctx context.Context, keys meta.Range, like *api.ScanPage) iter.Seq2[*api.Page, error] {
	return func(yield func(*api.Page, error) bool) {
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var parts []*sizedPart
		for more := true; more || len(parts) > 0; parts = parts[1:] {
			for more && len(parts) < sizesAtOnce {
				own := keys.Intersect(meta.Range{End: b.calls.driver.boundaryAfter(keys.Start)})
				more = own.End != keys.End
				keys.Start = own.End
				part := &sizedPart{pages: make(chan *api.Page), turn: make(chan struct{})}
				parts = append(parts, part)
				running.Go(func() { part.measure(ctx, b, own, like) })
			}
			close(parts[0].turn)
			for page := range parts[0].pages {
				if !yield(page, nil) {
					return
				}
			}
			if err := parts[0].err; err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// sizedPart is the measuring of what the route map believes to be one shard.
type sizedPart struct {
	// turn is closed when the parts before this one are done.
	turn chan struct{}
	// pages is closed at the end, once err is set.
	pages chan *api.Page
	err   error
}

// measure sends the part's pages. Until its turn it gathers them into one, so that it need not wait.
func (p *sizedPart) measure(ctx context.Context, b Bulk, keys meta.Range, like *api.ScanPage) {
	defer close(p.pages)
	gathered := &api.Page{}
	send := func() error {
		select {
		case p.pages <- gathered:
			gathered = &api.Page{}
			return nil
		case <-ctx.Done():
			return fmt.Errorf("%w: stopped before the end of the range (%w)", ErrUnavailable, ctx.Err())
		}
	}
	p.err = b.pages(ctx, keys, like, func(page *api.Page) error {
		gathered.Sizes = append(gathered.Sizes, page.Sizes...)
		if p.isEarly() && len(gathered.Sizes) < sizesAhead {
			return nil
		}
		return send()
	})
	if p.err == nil {
		p.err = send()
	}
}

func (p *sizedPart) isEarly() bool {
	select {
	case <-p.turn:
		return false
	default:
		return true
	}
}

// groupSum joins the counts that several pages have for one group.
type groupSum struct {
	// open is the last group so far, of which the next page may have more.
	open, ungrouped *api.GroupSize
}

// add takes the next page's counts, and gives the groups that are now complete.
func (s *groupSum) add(sizes []*api.GroupSize) (complete []*api.GroupSize) {
	for _, size := range sizes {
		sum := s.open
		switch {
		case len(size.Prefix) == 0:
			sum = s.ungrouped
		case !bytes.Equal(size.Prefix, s.open.GetPrefix()):
			complete = appendCounted(complete, s.open)
			s.open = &api.GroupSize{Prefix: size.Prefix}
			sum = s.open
		}
		sum.Keys += size.Keys
		sum.Bytes += size.Bytes
	}
	return complete
}

// finish gives what remains after the last page.
func (s *groupSum) finish() []*api.GroupSize {
	return appendCounted(appendCounted(nil, s.open), s.ungrouped)
}

func appendCounted(sizes []*api.GroupSize, size *api.GroupSize) []*api.GroupSize {
	if size.GetKeys() == 0 {
		return sizes
	}
	return append(sizes, size)
}
