package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
)

// pollInterval paces the waits for what gives no notice, such as status --wait.
const pollInterval = 200 * time.Millisecond

func initCommand(a *app) *cobra.Command {
	var replicas int
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Found the cluster, once its nodes are started",
		Long: `Found the cluster, once its nodes are started.
It waits for as many nodes as there are replicas, and for each --join address to answer.
Running it again changes nothing.`,
		Example: `  shardctl init
  shardctl init --replicas 5 --endpoints db1:7400`,
		Args: cli.Operands(0, 0),
		RunE: a.changing(func([]string) error {
			if !slices.Contains([]int{1, 3, 5, 7}, replicas) {
				return badInput("--replicas is %d: it must be 1, 3, 5 or 7", replicas)
			}
			return a.job(func(ctx context.Context, db *client.Client) error {
				shown := startProgress("initialising")
				defer shown.finish()
				created, err := db.Admin().Found(ctx, replicas, shown.waiting)
				if err != nil {
					return err
				}
				words := "the cluster was already initialised; nothing was changed"
				if created {
					words = "the cluster is initialised"
				}
				return a.out.result(map[string]bool{"created": created}, words)
			})
		}),
	}
	cmd.Flags().IntVar(&replicas, "replicas", 3, "copies of each shard: 1, 3, 5 or 7")
	return cmd
}

type statusJSON struct {
	Healthy         bool     `json:"healthy"`
	Nodes           int      `json:"nodes"`
	Live            int      `json:"live"`
	Shards          int      `json:"shards"`
	Unavailable     int      `json:"unavailable"`
	UnderReplicated int      `json:"under_replicated"`
	CanLose         int      `json:"can_lose"`
	Problems        []string `json:"problems,omitempty"`
}

func statusCommand(a *app) *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether the cluster is healthy, and exit 1 if it is not",
		Long: `Say whether the cluster is healthy, and exit 1 if it is not.
Healthy means that every shard has a leader and as many replicas as it should, all live and none waiting for a
snapshot, and, given three zones, no majority in one. A move or a merge in progress is no ill health.`,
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
	}
	for _, problem := range s.Problems {
		lines = append(lines, "problem   "+escapeControls(problem))
	}
	err := out.result(statusJSON{
		Healthy: s.Healthy, Nodes: s.Nodes, Live: s.Live, Shards: s.Shards,
		Unavailable: s.Unavailable, UnderReplicated: s.UnderReplicated, CanLose: s.CanLose, Problems: s.Problems,
	}, strings.Join(lines, "\n"))
	if !s.Healthy {
		return failure{errors.New("the cluster is unhealthy"), exitNo}
	}
	return err
}

type nodeJSON struct {
	ID           string           `json:"id"`
	Address      string           `json:"address"`
	Zone         string           `json:"zone"`
	State        client.NodeState `json:"state"`
	Replicas     int              `json:"replicas"`
	Leaders      int              `json:"leaders"`
	Bytes        int64            `json:"bytes"`
	UsedBytes    int64            `json:"used_bytes"`
	FreeBytes    int64            `json:"free_bytes"`
	ReserveBytes int64            `json:"reserve_bytes"`
	Full         bool             `json:"full"`
	Load         int              `json:"load"`
	Version      string           `json:"version"`
}

func nodesCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "nodes",
		Short: "List the nodes and what each holds",
		Long: `List the nodes and what each holds.
STATE is live, down, leaving or retired. LOAD is calls a second, on the shards that the node leads.
LIVE is the size of its keys and values, with the versions that the history keeps. USED is what its directory takes on
the disk, which compact may lower. FREE says "full" while the node's shards refuse new writes.`,
		Example: `  shardctl nodes
  shardctl nodes --json`,
		Args: cli.Operands(0, 0),
		RunE: a.reading(func([]string) error {
			return a.call(func(ctx context.Context, db *client.Client) error {
				nodes, err := db.Admin().Nodes(ctx)
				if err != nil {
					return err
				}
				header := []string{"NODE", "ADDRESS", "ZONE", "STATE", "REPLICAS", "LEADERS", "LIVE", "USED", "FREE", "LOAD", "VERSION"}
				return list(a.out, nodes, nodeObject, header, nodeCells)
			})
		}),
	}
}

func nodeObject(n client.Node) nodeJSON {
	return nodeJSON{
		ID: n.ID.String(), Address: n.Address, Zone: n.Zone, State: n.State,
		Replicas: n.Replicas, Leaders: n.Leaders, Load: n.Load, Version: n.Version,
		Bytes: n.Bytes, UsedBytes: n.UsedBytes, FreeBytes: n.FreeBytes, ReserveBytes: n.ReserveBytes, Full: n.Full,
	}
}

func nodeCells(n client.Node) []string {
	free := sizeCell(n.FreeBytes)
	if n.Full {
		free += " (full)"
	}
	return []string{
		n.ID.String(), textCell(n.Address), textCell(n.Zone), string(n.State),
		strconv.Itoa(n.Replicas), strconv.Itoa(n.Leaders), sizeCell(n.Bytes), sizeCell(n.UsedBytes), free,
		loadCell(n.Load), textCell(n.Version),
	}
}

func textCell(text string) string { return asText.show(cmp.Or(text, "-")) }

func sizeCell(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func loadCell(calls int) string { return strconv.Itoa(calls) + "/s" }
