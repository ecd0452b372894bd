package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/devcluster"
	"github.com/shardd/shardd/server"
)

const (
	// maxDevNodes keeps the nodes' ports below their HTTP ports, which start this much higher.
	maxDevNodes     = 100
	devNodeMemory   = 256 << 20
	devStartTimeout = 30 * time.Second
)

func newDev() *cobra.Command {
	cfg := devcluster.Config{Memory: devNodeMemory}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a whole cluster in one process",
		Long: `Run an initialised cluster in one process, on consecutive loopback ports, until SIGTERM, SIGINT or SIGHUP.

Its data is kept for the next run. Shards have three replicas, or one if there are fewer than three nodes.`,
		Example: `  shardd dev
  shardd dev --etcd
  shardd dev --nodes 5 --port 8400 --data scratch`,
		Args:    cli.Operands(0, 0),
		PreRunE: readEnvironment,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cfg.Nodes < 1 || cfg.Nodes > maxDevNodes {
				return fmt.Errorf("--nodes is %d; choose 1 to %d", cfg.Nodes, maxDevNodes)
			}
			if highest := math.MaxUint16 + 1 - maxDevNodes - cfg.Nodes; cfg.Port < 1 || cfg.Port > highest {
				return fmt.Errorf("--port is %d; choose 1 to %d", cfg.Port, highest)
			}
			if cfg.Data == "" {
				return errors.New("--data is empty; name a directory")
			}
			return fail(runDev(cmd, cfg))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&cfg.Nodes, "nodes", 4, "the number `N` of nodes")
	flags.IntVar(&cfg.Port, "port", 7400, "the first node's `PORT`; each node's HTTP port is 100 above its own")
	flags.StringVar(&cfg.Data, "data", "shardd-data", "the `DIR` that holds a directory for each node")
	flags.BoolVar(&cfg.Etcd, "etcd", false, "also serve etcd's v3 API; data that was made with this always needs it")
	return cmd
}

// runDev runs the cluster until a signal comes.
func runDev(cmd *cobra.Command, cfg devcluster.Config) error {
	ctx := cmd.Context()
	// The cluster ends with its terminal, unless it was started with nohup.
	if !signal.Ignored(syscall.SIGHUP) {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	level := zap.NewAtomicLevelAt(zap.WarnLevel)
	cfg.Logger = newLogger(cmd.ErrOrStderr(), level)
	defer func() { _ = cfg.Logger.Sync() }()
	nodes := int64(cfg.Nodes)
	plan := readMemoryLimits(cfg.Logger).plan(max(server.DefaultMemory, nodes*cfg.Memory), false)
	cfg.Memory = max(min(cfg.Memory, plan.budget/nodes), server.MinMemory)
	defer governMemory(plan.goLimit)()

	starting, cancel := context.WithTimeout(ctx, devStartTimeout)
	defer cancel()
	cluster, err := devcluster.Start(starting, cfg)
	if err != nil {
		return explainDev(cfg, err)
	}
	printWelcome(cmd.OutOrStdout(), cfg, cluster.Endpoints, cluster.StatusPage())
	<-ctx.Done()
	// The nodes are about to miss each other, which is no news.
	level.SetLevel(zap.ErrorLevel)
	return cluster.Close()
}

// explainDev puts a failure to start in terms of dev's own flags. Being interrupted is no failure.
func explainDev(cfg devcluster.Config, err error) error {
	var taken *server.PortTakenError
	switch {
	case errors.Is(err, context.Canceled):
		return nil
	case errors.As(err, &taken):
		return &server.PortTakenError{Address: taken.Address, Flag: "--port", Lingering: taken.Lingering}
	case errors.Is(err, client.ErrUnavailable):
		return fmt.Errorf("the cluster in %s has not come up in %v; if it was made with more than %d nodes, raise --nodes",
			cfg.Data, devStartTimeout, cfg.Nodes)
	default:
		return err
	}
}

// printWelcome says where the cluster serves, and suggests some first commands.
func printWelcome(out io.Writer, cfg devcluster.Config, endpoints []string, page string) {
	fmt.Fprintf(out, "shardd is serving: %s at %s, with data in %s\nIts status page is %s\n\nTry, in another terminal:\n\n",
		english.Plural(len(endpoints), "node", ""), strings.Join(endpoints, ", "), cfg.Data, page)
	if endpoints[0] != server.DefaultListen {
		fmt.Fprintf(out, "  export SHARDCTL_ENDPOINTS=%s\n", endpoints[0])
	}
	if cfg.Etcd {
		fmt.Fprintf(out, "  etcdctl --endpoints %s put greeting hello\n", endpoints[0])
	}
	fmt.Fprint(out, `  shardctl put greeting hello
  shardctl get greeting
  shardctl split m
  shardctl shards
  shardctl status

Ctrl-C stops the cluster and keeps its data.
`)
}
