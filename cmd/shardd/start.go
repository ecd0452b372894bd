package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/server"
)

func newStart() *cobra.Command {
	cfg := server.Config{Memory: server.DefaultMemory}
	level := logLevel{zap.NewAtomicLevel()}
	var zoneFile string
	cmd := &cobra.Command{
		Use:   "start --data DIR",
		Short: "Run one node",
		Long: `Run one node until SIGTERM or SIGINT. It then hands its leaderships over, and exits 0.
A node that has been decommissioned stops by itself with exit code 2, and its directory is refused from then on.

A node with an empty directory joins the cluster that it finds through --join. A new cluster serves once
'shardctl init' has been run. A restart needs only the same --data, and may use another address.

Every flag is also an environment variable, such as SHARDD_DATA or SHARDD_JOIN. The flag wins.`,
		Example: `  # Three nodes on this machine, each in a terminal of its own:
  shardd start --data node1
  shardd start --data node2 --listen 127.0.0.1:7401 --join 127.0.0.1:7400
  shardd start --data node3 --listen 127.0.0.1:7402 --join 127.0.0.1:7400
  shardctl init

  # One of several machines, with the directory node from 'shardctl certs create':
  shardd start --data /var/lib/shardd --listen :7400 --advertise db1:7400 --join db1:7400,db2:7400,db3:7400 --certs /etc/shardd/node`,
		Args:    cli.Operands(0, 0),
		PreRunE: readEnvironment,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A hook that sends SIGHUP after renewing certificates must not stop a node.
			signal.Ignore(syscall.SIGHUP)
			if zoneFile != "" {
				if err := readZone(&cfg, zoneFile); err != nil {
					return err
				}
			}
			cfg.Logger = newLogger(cmd.ErrOrStderr(), level.AtomicLevel)
			defer func() { _ = cfg.Logger.Sync() }()
			plan := readMemoryLimits(cfg.Logger).plan(cfg.Memory, cmd.Flags().Changed("memory"))
			plan.log(cfg.Logger)
			cfg.Memory = plan.budget
			defer governMemory(plan.goLimit)()
			node, err := server.Start(cfg)
			if err != nil {
				return fail(err)
			}
			select {
			case <-cmd.Context().Done():
				cfg.Logger.Info("stopping")
			case <-node.Done():
			}
			return fail(errors.Join(node.Close(), node.Err()))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&cfg.Data, "data", "", "the node's data `DIR`, created if it is missing")
	flags.StringVar(&cfg.Listen, "listen", server.DefaultListen, "the `ADDR` (host:port) for clients and other nodes")
	flags.StringVar(&cfg.Advertise, "advertise", "", "the `ADDR` at which others reach this node (default: --listen)")
	flags.StringSliceVar(&cfg.Join, "join", nil, "the `ADDR,ADDR...` of other nodes; one that answers is enough")
	flags.StringVar(&cfg.Cluster, "cluster", "", "the cluster's `NAME`; nodes whose names differ refuse each other (default \"shardd\")")
	flags.StringVar(&cfg.Zone, "zone", "", "the `NAME` of the group of nodes that may fail with this one")
	flags.StringVar(&zoneFile, "zone-file", "", "a `FILE` that holds the zone's name, in place of --zone")
	flags.StringVar(&cfg.HTTP, "http", "",
		"the `ADDR` for the status page, /metrics, /healthz, /readyz and /debug/pprof (default: loopback, the listen port plus 100)")
	flags.Var((*byteSize)(&cfg.Memory), "memory",
		"the `SIZE` of the budget that caches, queues and buffers are sized from; it is lowered to fit GOMEMLIMIT and a cgroup's limit")
	flags.StringVar(&cfg.Certs, "certs", "",
		"the `DIR` with ca.crt, tls.crt and tls.key, for mutual TLS and grants; see 'shardctl certs create'")
	flags.BoolVar(&cfg.Insecure, "insecure", false, "allow listening beyond loopback, with no encryption or authentication")
	flags.Var(level, "log-level", "the least `LEVEL` logged: debug, info, warn or error")
	return cmd
}

// readZone sets the node's zone from --zone-file.
func readZone(cfg *server.Config, path string) error {
	if cfg.Zone != "" {
		return errors.New("--zone and --zone-file contradict each other; give one")
	}
	text, err := os.ReadFile(path)
	if err != nil {
		// Whatever writes the file may not have run yet.
		return fail(fmt.Errorf("--zone-file: %w", err))
	}
	cfg.Zone = strings.TrimSpace(string(text))
	if cfg.Zone == "" {
		return fail(fmt.Errorf("--zone-file: %s is empty", path))
	}
	return nil
}

// byteSize is a flag such as 512MiB.
type byteSize int64

func (s *byteSize) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes == 0 || bytes > math.MaxInt64 {
		return errors.New("give a size such as 512MiB or 4GiB")
	}
	*s = byteSize(bytes)
	return nil
}

func (s *byteSize) String() string {
	return strings.NewReplacer(".0", "", " ", "").Replace(humanize.IBytes(uint64(*s)))
}

func (*byteSize) Type() string { return "size" }
