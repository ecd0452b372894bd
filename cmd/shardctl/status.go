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
	"github.com/shardd/shardd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
)

// pollInterval paces the waits for what gives no notice, such as status --wait.
const pollInterval = 200 * time.Millisecond

type statusJSON struct {
	Healthy         bool     `json:"healthy"`
	Nodes           int      `json:"nodes"`
	Live            int      `json:"live"`
	Shards          int      `json:"shards"`
	Unavailable     int      `json:"unavailable"`
	UnderReplicated int      `json:"under_replicated"`
	CanLose         int      `json:"can_lose"`
	Version         int      `json:"version"`
	NotUpgraded     []string `json:"not_upgraded,omitempty"`
	Problems        []string `json:"problems,omitempty"`
}

func statusCommand(a *app) *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether the cluster is healthy, and exit 1 if it is not",
		Long: `Say whether the cluster is healthy, and exit 1 if it is not.
Healthy means that every shard has a leader and as many replicas as it should, none of them down, cut off from
another or waiting for a snapshot, and, given three zones, no majority in one. A move or a merge in progress is no ill health.`,
		Example: `  shardctl status
  shardctl status --wait && echo ready`,
		Args: cli.Operands(0, 0),
		RunE: a.reading(func([]string) (err error) {
			var status client.Status
			if wait {
				status, err = a.awaitHealth()
			} else {
				err = a.call(func(ctx context.Context, db *client.Client) (err error) {
					status, err = db.Admin().Status(ctx)
					return err
				})
			}
			if err != nil {
				return err
			}
			return printStatus(a.out, status)
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "return only once the cluster is healthy, however long that takes")
	return cmd
}

// pollStatus connects anew each time, since there may be no node yet.
func (a *app) pollStatus(ctx context.Context) (client.Status, error) {
	return within(ctx, a.timeout, func(ctx context.Context) (client.Status, error) {
		db, err := a.dial(ctx)
		if err != nil {
			return client.Status{}, err
		}
		defer db.Close()
		return db.Admin().Status(ctx)
	})
}

// awaitHealth also waits out nodes that are not started or not initialised yet.
func (a *app) awaitHealth() (client.Status, error) {
	ctx, stop := interruptible()
	defer stop()
	shown := startProgress("waiting for the cluster")
	defer shown.finish()
	for {
		status, err := a.pollStatus(ctx)
		switch {
		case errors.Is(err, client.ErrUnavailable):
			shown.waiting(err.Error())
		case err != nil || status.Healthy:
			return status, err
		default:
			shown.waiting(strings.Join(status.Problems, "; "))
		}
		if !flow.Sleep(ctx, pollInterval) {
			return status, err
		}
	}
}

func printStatus(out *output, s client.Status) error {
	verdict := "healthy"
	if !s.Healthy {
		verdict = "unhealthy"
	}
	lines := []string{
		"status    " + verdict,
		fmt.Sprintf("nodes     %d of %d live", s.Live, s.Nodes),
		fmt.Sprintf("shards    %d (%d unavailable, %d under-replicated)", s.Shards, s.Unavailable, s.UnderReplicated),
		"can lose  " + english.Plural(s.CanLose, "more node", ""),
		"version   " + describeVersion(s),
	}
	for _, problem := range s.Problems {
		lines = append(lines, "problem   "+escapeControls(problem))
	}
	err := out.result(statusJSON{
		Healthy: s.Healthy, Nodes: s.Nodes, Live: s.Live, Shards: s.Shards,
		Unavailable: s.Unavailable, UnderReplicated: s.UnderReplicated, CanLose: s.CanLose, Problems: s.Problems,
		Version: s.Version, NotUpgraded: notUpgraded(s),
	}, strings.Join(lines, "\n"))
	if !s.Healthy {
		return failure{errors.New("the cluster is unhealthy"), exitNo}
	}
	return err
}

func describeVersion(s client.Status) string {
	if len(s.NotUpgraded) == 0 {
		return strconv.Itoa(s.Version)
	}
	return fmt.Sprintf("%d (%s yet to be upgraded)", s.Version, english.WordSeries(notUpgraded(s), "and"))
}

func notUpgraded(s client.Status) (names []string) {
	for _, node := range s.NotUpgraded {
		names = append(names, node.String())
	}
	return names
}
