package sim

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
	"github.com/shardd/shardd/store"
)

func shortHistory(s *scenario) { s.Settings.History = pinnableHistory }

// leaveScanOpen starts a scan whose consumer never asks for a page.
func (s *script) leaveScanOpen(c *client, keys meta.Range, at meta.Revision) {
	scan := router.NewScan(router.Query{Range: keys, Revision: at})
	c.handle(func() { scan.Next(c.dispatcher) })
	s.cleanups = append(s.cleanups, scan.Close)
}

func (s *script) readFrom(c *client, snapshot *router.Snapshot, key string) (*api.Result, error) {
	read := &router.ReadOp{Snapshot: snapshot, Keys: []string{key}}
	err := s.end(s.beginOrder(c, &router.Call{Op: read}, "READ %q", key))
	return read.Results[0], err
}

func (s *script) readable(key string, at meta.Revision) bool {
	snapshot := router.NewSnapshot(at)
	defer snapshot.Close()
	_, err := s.readFrom(s.newClient("reader"), snapshot, key)
	s.expect(err == nil || errors.Is(err, router.ErrCompacted), "a value or a compacted revision, not %v", err)
	return err == nil
}

// outlast replaces some keys, and waits until the history has passed that.
func (s *script) outlast(value string, keys ...string) {
	for _, key := range keys {
		s.put(key, value)
	}
	s.advance(pinGrace + 2*pinnableHistory)
}

func TestStorySlowScansHoldNoHistoryBetweenTheirRanges(t *testing.T) {
	play(t, 3, func(s *script) {
		s.split("h")
		s.split("p")
		old := s.put("k", "old")
		s.leaveScanOpen(s.user, meta.Prefix("a"), old)
		s.leaveScanOpen(s.user, meta.Prefix("z"), old)
		s.outlast("new", "a", "k", "z")
		s.expect(s.readable("a", old) && s.readable("z", old) && !s.readable("k", old), "history in the scanned shards alone")
	}, shortHistory)
}

func TestStoryASlowTransactionHoldsWhatItHasReadUntilItComesToAShardTooLate(t *testing.T) {
	play(t, 3, func(s *script) {
		s.split("h")
		s.split("p")
		s.put("a", "old")
		snapshot := router.NewSnapshot(0)
		defer snapshot.Close()
		_, err := s.readFrom(s.user, snapshot, "a")
		began := snapshot.Revision()
		s.outlast("new", "b", "z", "k")
		s.expect(err == nil && s.readable("b", began) && !s.readable("k", began), "history in the shard that was read alone (%v)", err)

		result, err := s.readFrom(s.user, snapshot, "k")
		s.expect(err == nil && string(result.Value) == "new", "the snapshot moves on, not %v and %v", result, err)
		s.outlast("newer", "z")
		s.expect(s.readable("z", snapshot.Revision()), "history in every shard from then on")
	}, shortHistory)
}

func TestStoryAScanLeftOpenGivesWayBeforeAFollowersDiskFills(t *testing.T) {
	play(t, 3, func(s *script) {
		const room = 64 << 10
		s.node(n3).reading = &store.Space{Free: 2 * room, Reserve: room, Capacity: 1 << 30}
		s.node(n3).process.gauge()
		s.cleanups = append(s.cleanups, func() { s.node(n3).reading = nil })
		old := s.put("k", "old")
		s.leaveScanOpen(s.user, meta.Range{}, old)
		s.outlast(strings.Repeat("v", room/2), "k")
		s.expect(s.readable("k", old), "the scan keeps its snapshot while there is room")
		s.outlast(strings.Repeat("w", room), "k")
		s.expect(!s.readable("k", old), "the scan has lost its snapshot")

		s.advance(5 * time.Second)
		later := s.put("k", "small")
		s.outlast("smaller", "k")
		s.expect(!s.readable("k", later), "its pin holds nothing any more")
		later = s.put("k", "for another scan")
		s.leaveScanOpen(s.user, meta.Range{}, later)
		s.outlast("last", "k")
		s.expect(s.readable("k", later), "a new scan keeps its snapshot")
	}, shortHistory)
}
