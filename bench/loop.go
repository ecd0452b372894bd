package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/pprof/profile"

	"github.com/shardd/shardd/internal/workload"
)

// loopFunction is at the foot of the stack of the one goroutine that runs a node's core.
const loopFunction = "github.com/shardd/shardd/internal/node/loop.(*Loop).Run"

var loopCPU = metric{"loop's share of its CPU", percent}

// loopShare profiles the leader of the only shard. The loop cannot use more than a core, so its share caps a larger machine.
func loopShare(kind workload.Kind) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		c := t.shardd()
		shard, err := c.locate(ctx, t.data.Key(0))
		if err != nil {
			return nil, err
		}
		var recorded strings.Builder
		result, err := c.during(ctx, t.standard(kind, 1024), func(ctx context.Context) error {
			return profileNode(ctx, &recorded, c.Node(shard.Leader).HTTP, t.duration)
		})
		if err != nil {
			return nil, err
		}
		parsed, err := profile.ParseData([]byte(recorded.String()))
		if err != nil {
			return nil, err
		}
		inLoop, total, err := loopTime(parsed)
		return []figure{
			{rate, result.Rate()},
			{metric{"leader's use of a core", percent}, 100 * float64(total) / float64(parsed.DurationNanos)},
			{loopCPU, 100 * float64(inLoop) / float64(total)},
		}, err
	}
}

func loopTime(p *profile.Profile) (inLoop, total time.Duration, err error) {
	cpu, err := p.SampleIndexByName("cpu")
	if err != nil {
		return 0, 0, fmt.Errorf("read the profile: %w", err)
	}
	isLoop := func(at *profile.Location) bool {
		return slices.ContainsFunc(at.Line, func(line profile.Line) bool { return line.Function.Name == loopFunction })
	}
	for _, sample := range p.Sample {
		total += time.Duration(sample.Value[cpu])
		if slices.ContainsFunc(sample.Location, isLoop) {
			inLoop += time.Duration(sample.Value[cpu])
		}
	}
	if inLoop == 0 {
		return 0, 0, errors.New("the profile has no sample in " + loopFunction)
	}
	return inLoop, total, nil
}
