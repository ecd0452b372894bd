package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
)

const (
	// beginTimeout is how long a decommission tries to begin before it reports what is in the way.
	beginTimeout = 3 * time.Second
	// followPause is the least time between two polls of a decommission. A cluster that answers slowly is polled less often.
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
		err = kv.AsUnknownOutcome(err, "the cluster goes on with it, and asking again waits for the end")
		return fmt.Errorf("decommission %v: %w", node, err)
	}
	return nil
}

// holdings returns what a node holds before its decommission, if the cluster can say. It is asked beforehand, because a
// quick decommission is over before the first poll.
func (a *Admin) holdings(ctx context.Context, node NodeID) DecommissionProgress {
	ctx, cancel := context.WithTimeout(ctx, beginTimeout)
	defer cancel()
	survey, _ := a.conn.Admin.PollSurvey(ctx, &api.SurveyRequest{Summary: true, Departing: uint32(node)})
	return progressOf(survey.GetDeparture(), "")
}

// beginDecommission marks the node as leaving. If all its tries fail, it returns the error that says the most: that of a
// try which may have worked, or else a denial, or else the first.
func (a *Admin) beginDecommission(ctx context.Context, node NodeID, report func(DecommissionProgress)) error {
	var last, worst error
	_, err := kv.Retry(ctx, func() (time.Duration, error) {
		if last != nil {
			report(DecommissionProgress{Blocked: kv.Reason(last)})
		}
		ctx, cancel := context.WithTimeout(ctx, beginTimeout)
		defer cancel()
		_, last = kv.Order(ctx, a.conn.Admin, kv.Persistent, api.AdminClient.Decommission, &api.DecommissionRequest{Node: uint32(node)})
		if last == nil || errors.Is(last, ErrInvalid) {
			worst = nil
			return kv.Stop, last
		}
		denied := errors.Is(last, ErrPermission) && !errors.Is(worst, ErrUnknownOutcome)
		if worst == nil || denied || errors.Is(last, ErrUnknownOutcome) {
			worst = last
		}
		return followPause, last
	})
	return cmp.Or(worst, err)
}

// followDecommission polls until the node is retired.
func (a *Admin) followDecommission(ctx context.Context, node NodeID, report func(DecommissionProgress)) error {
	retired := func(status *api.NodeStatus) bool {
		return NodeID(status.Id) == node && status.Membership == api.NodeStatus_RETIRED
	}
	var left *api.Departure
	expired, err := kv.Retry(ctx, func() (time.Duration, error) {
		began := time.Now()
		survey, err := a.conn.Admin.PollSurvey(ctx, &api.SurveyRequest{Summary: true, Departing: uint32(node)})
		switch {
		case noNodeAnswered(ctx, err):
			report(progressOf(left, kv.Reason(err)))
			return 0, nil
		case err != nil:
			return kv.Stop, err
		case slices.ContainsFunc(survey.Nodes, retired):
			report(DecommissionProgress{})
			return kv.Stop, nil
		}
		left = survey.Departure
		report(progressOf(left, strings.Join(left.GetObstacles(), "; ")))
		return max(followPause, time.Since(began)), nil
	})
	if expired {
		return fmt.Errorf("it is not finished (%w)", ctx.Err())
	}
	return err
}

func progressOf(left *api.Departure, blocked string) DecommissionProgress {
	return DecommissionProgress{Replicas: int(left.GetReplicas()), Bytes: left.GetBytes(), Blocked: blocked}
}
