package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
)

// pollInterval is how often shardctl looks again for something of which it gets no notice, as status --wait does.
const pollInterval = 200 * time.Millisecond

// statusJSON is the result of status.
type statusJSON struct {
	Healthy         bool      `json:"healthy"`
	Nodes           int       `json:"nodes"`
	Live            int       `json:"live"`
	Shards          int       `json:"shards"`
	Unavailable     int       `json:"unavailable"`
	UnderReplicated int       `json:"under_replicated"`
	CanLose         int       `json:"can_lose"`
	Version         int       `json:"version"`
	Etcd            bool      `json:"etcd,omitempty"`
	NotUpgraded     []string  `json:"not_upgraded,omitempty"`
	OldestRevision  int64     `json:"oldest_revision,omitempty"`
	OldestTime      time.Time `json:"oldest_time,omitzero"`
	UnknownRanges   int       `json:"unknown_ranges,omitempty"`
	CutOff          bool      `json:"cut_off,omitempty"`
	Problems        []string  `json:"problems,omitempty"`
}

// stopJSON is the result of status --without.
type stopJSON struct {
	Safe     bool     `json:"safe"`
	Without  []string `json:"without"`
	Problems []string `json:"problems,omitempty"`
}

func statusCommand(a *app) *cobra.Command {
	var wait bool
	var without []string
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether the cluster is healthy, and exit 1 if it is not",
		Long: `Say whether the cluster is healthy, and exit 1 if it is not.
Healthy means that every shard has a leader and as many replicas as it should, none of them down, cut off from
another or waiting for a snapshot, and, given three zones, no majority in one. A move or a merge in progress is no ill health.

With --without, say instead whether it is safe to stop some nodes: exit 0 if every shard has a leader, and a majority of
working replicas on the other nodes, and else 1. That changes nothing, and any user may ask.`,
		Example: `  shardctl status
  shardctl status --wait && echo ready
  shardctl status --without db2 --wait && ssh db2 reboot`,
		Args: cli.Operands(0, 0),
	}
	cmd.RunE = a.reading(func([]string) error {
		if cmd.Flags().Changed("without") {
			return a.answer(wait, func(ctx context.Context, admin *client.Admin) (verdict, error) {
				check, err := admin.CheckStop(ctx, without...)
				return stopVerdict(check), err
			})
		}
		return a.answer(wait, func(ctx context.Context, admin *client.Admin) (verdict, error) {
			status, err := admin.Status(ctx)
			return healthVerdict(status), err
		})
	})
	cmd.Flags().BoolVar(&wait, "wait", false, "return only once the answer is yes, however long that takes")
	cmd.Flags().StringArrayVar(&without, "without", nil, "ask whether this `NODE|ZONE` can be stopped; repeat it for several at once")
	return cmd
}

// verdict is the answer to a question of yes or no about the cluster.
type verdict struct {
	// refusal is nil for yes, and otherwise the error with which the command exits.
	refusal         error
	lines, problems []string
	object          any
}

// question asks the cluster once.
type question func(context.Context, *client.Admin) (verdict, error)

// answer asks a question, with wait until the answer is yes. It prints the verdict, and makes it the exit code.
func (a *app) answer(wait bool, ask question) (err error) {
	var v verdict
	if wait {
		v, err = a.awaitYes(ask)
	} else {
		err = a.call(func(ctx context.Context, db *client.Client) (err error) {
			v, err = ask(ctx, db.Admin())
			return err
		})
	}
	if err != nil {
		return err
	}
	for _, problem := range v.problems {
		v.lines = append(v.lines, "problem   "+escapeControls(problem))
	}
	err = a.out.result(v.object, strings.Join(v.lines, "\n"))
	if v.refusal != nil {
		return failure{v.refusal, exitNo}
	}
	return err
}

// poll asks a question over a new connection, since there may have been no node to connect to before.
func (a *app) poll(ctx context.Context, ask question) (verdict, error) {
	return within(ctx, a.timeout, func(ctx context.Context) (verdict, error) {
		db, err := a.dial(ctx)
		if err != nil {
			return verdict{}, err
		}
		defer db.Close()
		return ask(ctx, db.Admin())
	})
}

// awaitYes asks until the answer is yes, or until Ctrl-C. It also waits for nodes that are not started or not initialised
// yet.
func (a *app) awaitYes(ask question) (verdict, error) {
	ctx, stop := cli.Interruptible()
	defer stop()
	shown := startProgress("waiting for the cluster")
	defer shown.finish()
	for {
		v, err := a.poll(ctx, ask)
		switch {
		case errors.Is(err, client.ErrUnavailable):
			shown.waiting(err.Error())
		case err != nil || v.refusal == nil:
			return v, err
		default:
			shown.waiting(strings.Join(v.problems, "; "))
		}
		if !flow.Sleep(ctx, pollInterval) {
			return v, err
		}
	}
}

// healthVerdict answers whether the cluster is healthy.
func healthVerdict(s client.Status) verdict {
	v := verdict{problems: s.Problems, object: statusJSON{
		Healthy: s.Healthy, Nodes: s.Nodes, Live: s.Live, Shards: s.Shards, Unavailable: s.Unavailable,
		UnderReplicated: s.UnderReplicated, CanLose: s.CanLose, UnknownRanges: s.UnknownRanges, CutOff: s.CutOff, Problems: s.Problems,
		Etcd: s.Etcd, Version: s.Version, NotUpgraded: idStrings(s.NotUpgraded), OldestRevision: s.OldestRevision, OldestTime: s.OldestTime.UTC(),
	}}
	state := "healthy"
	switch {
	case s.CutOff && 2*s.Live == s.Nodes:
		state += ", as seen from half of the nodes"
	case s.CutOff:
		state += ", as seen from a minority of the nodes"
	}
	if !s.Healthy {
		state = "un" + state
		v.refusal = errors.New("the cluster is " + state)
	}
	v.lines = []string{
		"status    " + state,
		fmt.Sprintf("nodes     %d of %d live", s.Live, s.Nodes),
		"shards    " + countShards(s),
		"can lose  " + english.Plural(s.CanLose, "more node", ""),
		"version   " + describeVersion(s),
		"history   " + describeHistory(s, time.Now()),
	}
	if s.Etcd {
		v.lines = append(v.lines, "kind      serves etcd's API")
	}
	return v
}

func countShards(s client.Status) string {
	if s.UnknownRanges == 0 {
		return fmt.Sprintf("%d (%d unavailable, %d under-replicated)", s.Shards, s.Unavailable, s.UnderReplicated)
	}
	return fmt.Sprintf("unknown: %d seen, and an unknown number in %s of keys on no node that answers",
		s.Shards-s.UnknownRanges, english.Plural(s.UnknownRanges, "range", ""))
}

// describeHistory says how far back every key can be read. The time is rounded up, so that --at takes it.
func describeHistory(s client.Status, now time.Time) string {
	switch {
	case s.OldestRevision == 0:
		return "back to the cluster's start"
	case s.OldestTime.IsZero():
		return fmt.Sprintf("back to revision %d", s.OldestRevision)
	}
	oldest := s.OldestTime.Truncate(time.Second).Add(time.Second)
	return fmt.Sprintf("back to %s (%v ago), revision %d",
		oldest.UTC().Format(time.RFC3339), max(now.Sub(oldest), 0).Truncate(time.Second), s.OldestRevision)
}

func describeVersion(s client.Status) string {
	if len(s.NotUpgraded) == 0 {
		return strconv.Itoa(s.Version)
	}
	return fmt.Sprintf("%d (%s yet to be upgraded)", s.Version, seriesOf(s.NotUpgraded))
}

// stopVerdict answers whether some nodes can be stopped.
func stopVerdict(check client.StopCheck) verdict {
	names := idStrings(check.Nodes)
	v := verdict{problems: check.Obstacles, object: stopJSON{Safe: check.Safe, Without: names, Problems: check.Obstacles}}
	state := "safe to stop " + english.WordSeries(names, "and")
	if !check.Safe {
		state = "not " + state
		v.refusal = errors.New("it is " + state)
	}
	v.lines = []string{"status    " + state}
	return v
}
