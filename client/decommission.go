package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
)

const (
	// beginTimeout is how long a decommission tries to begin before it says what keeps it.
	beginTimeout = 3 * time.Second
	// followPause is the least time between two looks at a decommission. A large cluster is looked at less often.
	followPause = 100 * time.Millisecond
)

// DecommissionProgress is how far a decommission has got.
type DecommissionProgress struct {
	// Replicas counts those that the node still has, the system shard's included, and Bytes is their size.
	Replicas int
	Bytes    int64
	// Blocked, unless empty, says in words what keeps the decommission from finishing.
	Blocked string
}

// Decommission moves every replica off a node, live or dead, and returns once its id is retired. A node that is running
// then stops by itself. Unless progress is nil, it is told what the node holds, and of each change.
//
// The cluster does the work, and goes on with it if ctx ends. Calling again waits for the same decommission, and for a
// node that is retired returns at once. It is [ErrInvalid] if fewer nodes would remain than a shard has replicas.
func (a *Admin) Decommission(ctx context.Context, node NodeID, progress func(DecommissionProgress)) error {
	var last DecommissionProgress
	report := func(now DecommissionProgress) {
		if now != last && progress != nil {
			progress(now)
		}
		last = now
	}
	var held DecommissionProgress
	if progress != nil {
		held = a.holdings(ctx, node)
	}
	if err := a.beginDecommission(ctx, node, report); err != nil {
		return fmt.Errorf("decommission %v: %w", node, err)
	}
	report(held)
	if err := a.followDecommission(ctx, node, report); err != nil {
		if last.Blocked != "" {
			err = fmt.Errorf("%s: %w", last.Blocked, err)
		}
		return fmt.Errorf("decommission %v: %w", node, kv.InPart(err, "the cluster goes on with it, and asking again waits for the end"))
	}
	return nil
}

// holdings is where a decommission starts from, if the cluster can say. A quick one is over before the first look at it.
func (a *Admin) holdings(ctx context.Context, node NodeID) DecommissionProgress {
	ctx, cancel := context.WithTimeout(ctx, beginTimeout)
	defer cancel()
	survey, _ := a.conn.Glance(ctx, &api.SurveyRequest{Summary: true, Departing: uint32(node)})
	return DecommissionProgress{Replicas: int(survey.GetDeparture().GetReplicas()), Bytes: survey.GetDeparture().GetBytes()}
}

// beginDecommission returns the error that says the most about its attempts: one that may have worked, or else
// a denial, or else the first.
func (a *Admin) beginDecommission(ctx context.Context, node NodeID, report func(DecommissionProgress)) (failure error) {
	for {
		attempt, cancel := context.WithTimeout(ctx, beginTimeout)
		err := a.conn.Decommission(attempt, node)
		cancel()
		if err == nil || errors.Is(err, ErrInvalid) {
			return err
		}
		denied := errors.Is(err, ErrPermission) && !errors.Is(failure, ErrUnknownOutcome)
		if failure == nil || denied || errors.Is(err, ErrUnknownOutcome) {
			failure = err
		}
		if hopeless(err) || !flow.Sleep(ctx, followPause) {
			return failure
		}
		report(DecommissionProgress{Blocked: kv.Reason(err)})
	}
}

func (a *Admin) followDecommission(ctx context.Context, node NodeID, report func(DecommissionProgress)) error {
	retired := func(status *api.NodeStatus) bool {
		return NodeID(status.Id) == node && status.Membership == api.NodeStatus_RETIRED
	}
	var left *api.Departure
	for {
		began := time.Now()
		survey, err := a.conn.Glance(ctx, &api.SurveyRequest{Summary: true, Departing: uint32(node)})
		if noNodeAnswered(ctx, err) {
			report(DecommissionProgress{Replicas: int(left.GetReplicas()), Bytes: left.GetBytes(), Blocked: kv.Reason(err)})
			continue
		}
		if err != nil {
			return err
		}
		if slices.ContainsFunc(survey.Nodes, retired) {
			report(DecommissionProgress{})
			return nil
		}
		left = survey.Departure
		report(DecommissionProgress{Replicas: int(left.GetReplicas()), Bytes: left.GetBytes(), Blocked: strings.Join(left.GetObstacles(), "; ")})
		if !flow.Sleep(ctx, max(followPause, time.Since(began))) {
			return fmt.Errorf("it is not finished (%w)", ctx.Err())
		}
	}
}
