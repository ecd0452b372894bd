package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/workload"
)

const (
	slowScanKeys = 5_000_000
	// The scan stops this often, to keep to its pace and to sample memory.
	slowScanStops = 40
)

var (
	historiesScanned = metric{"time, against history", factor}
	clientGrowth     = metric{"client's heap, quarter 4 against 2", factor}
)

// pacedScan reads a dataset that was last written at or before a revision.
type pacedScan struct {
	data     workload.Dataset
	revision int64
	next     func() (client.KV, error, bool)
	rows     int
	// The peaks of the client's live heap and of the largest node's memory, in each quarter of the rows.
	heap, nodes [4]float64
}

// slowScan takes at least the trial's duration over one scan, whose keys are overwritten from its first row on.
func slowScan(ctx context.Context, t trial) ([]figure, error) {
	c, s := t.shardd(), &pacedScan{data: sized(t.scaled(slowScanKeys))}
	if err := errors.Join(c.limitHistory(ctx, minHistory.String()), c.fill(ctx, s.data)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, t.duration+waitLimit)
	defer cancel()
	var err error
	s.revision, err = c.db.Revision(ctx, client.Prefix(s.data.Prefix))
	if err != nil {
		return nil, err
	}
	next, stop := iter.Pull2(c.db.Scan(ctx, client.Prefix(s.data.Prefix)))
	defer stop()
	s.next = next
	if err := s.readTo(1); err != nil {
		return nil, err
	}
	defer t.profile(ctx)()
	result, err := over(s.data).During(ctx, c.native(), func() error { return s.finish(ctx, c, t.duration) })
	return []figure{
		{metric{"rows", number}, float64(s.rows)},
		{historiesScanned, result.Elapsed.Seconds() / minHistory.Seconds()},
		{metric{"overwrites meanwhile", number}, float64(result.Calls)},
		{metric{"client's heap, quarter 4", bytes}, s.heap[3]},
		{clientGrowth, s.heap[3] / s.heap[1]},
		{metric{"memory, largest node, quarter 4", bytes}, s.nodes[3]},
		{memoryGrowth, s.nodes[3] / s.nodes[1]},
	}, errors.Join(err, failure(result))
}

func (s *pacedScan) finish(ctx context.Context, c *sharddCluster, d time.Duration) error {
	began := time.Now()
	for stop := range slowScanStops {
		sleep(ctx, time.Until(began.Add(d*time.Duration(stop+1)/slowScanStops)))
		nodes, err := c.footprints(ctx)
		err = errors.Join(err, s.readTo(s.data.Keys*(stop+1)/slowScanStops))
		if err != nil {
			return err
		}
		quarter := stop * len(s.heap) / slowScanStops
		s.heap[quarter] = max(s.heap[quarter], liveHeap())
		s.nodes[quarter] = max(s.nodes[quarter], nodes.largest().residentBytes)
	}
	kv, err, more := s.next()
	if more && err == nil {
		return fmt.Errorf("%w: the scan went on to %q", workload.ErrWrongData, kv.Key)
	}
	return err
}

func (s *pacedScan) readTo(end int) error {
	for ; s.rows < end; s.rows++ {
		kv, err, _ := s.next()
		if err != nil {
			return fmt.Errorf("after %d rows: %w", s.rows, err)
		}
		if kv.Key != s.data.Key(s.rows) || kv.Revision > s.revision {
			return fmt.Errorf("%w: row %d is %q at revision %d, which is not from the scan's snapshot", workload.ErrWrongData, s.rows, kv.Key, kv.Revision)
		}
		if err := s.data.Check(s.rows, kv.Value); err != nil {
			return err
		}
	}
	return nil
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
