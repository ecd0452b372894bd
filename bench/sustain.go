package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/workload"
)

const (
	// historiesPerRun sets history from the trial's duration, down to minHistory.
	historiesPerRun = 18
	minHistory      = 5 * time.Second
	sampleInterval  = 250 * time.Millisecond
	// levelMargin allows for compactions, whose peaks differ from one to the next.
	levelMargin = 1.2
)

var (
	diskGrowth   = metric{"disk, quarter 4 against 2", factor}
	memoryGrowth = metric{"memory, quarter 4 against 2", factor}
)

func sustainTargets() []target {
	return []target{
		atLeast(rate, 0.85, ofBaseline), atMost(longestPause, 0.250, absolute), atMost(failedCalls, 0, absolute),
		atMost(diskGrowth, levelMargin, absolute), atMost(memoryGrowth, levelMargin, absolute),
	}
}

// sustain overwrites the same keys at full speed for far longer than their history is kept.
func sustain(ctx context.Context, t trial) ([]figure, error) {
	c := t.shardd()
	if err := c.limitHistory(ctx, max(t.duration/historiesPerRun, minHistory).String()); err != nil {
		return nil, err
	}
	defer t.profile(ctx)()
	var quarters [4]footprints
	result, err := t.standard(workload.Put, 1024).During(ctx, c.native(), func() (err error) {
		for i := 0; i < len(quarters) && err == nil; i++ {
			quarters[i], err = c.peaks(ctx, t.duration/4)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var disk, memory []figure
	for node := client.NodeID(1); node <= nodeCount; node++ {
		for i, quarter := range quarters {
			name := fmt.Sprintf("%v, quarter %d: peak ", node, i+1)
			disk = append(disk, figure{metric{name + "disk", bytes}, quarter[node].diskBytes})
			memory = append(memory, figure{metric{name + "memory", bytes}, quarter[node].residentBytes})
		}
	}
	early, late := quarters[1].largest(), quarters[3].largest()
	growth := []figure{{diskGrowth, late.diskBytes / early.diskBytes}, {memoryGrowth, late.residentBytes / early.residentBytes}}
	return slices.Concat([]figure{{rate, result.Rate()}, {p99, result.P99.Seconds()}}, disturbances(result), disk, memory, growth), nil
}

// peaks watches the nodes for a while, and returns the most that each took.
func (c *sharddCluster) peaks(ctx context.Context, d time.Duration) (footprints, error) {
	peaks := footprints{}
	for end := time.Now().Add(d); time.Now().Before(end) && ctx.Err() == nil; {
		sleep(ctx, sampleInterval)
		sample, err := c.footprints(ctx)
		if err != nil {
			return nil, err
		}
		for node, f := range sample {
			peaks[node] = f.max(peaks[node])
		}
	}
	return peaks, nil
}
