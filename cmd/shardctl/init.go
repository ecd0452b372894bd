package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/kv"
)

func initCommand(a *app) *cobra.Command {
	var replicas int
	var etcd bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Found the cluster, once its nodes are started",
		Long: `Found the cluster, once its nodes are started.
It waits for as many nodes as there are replicas, and for each --join address to answer, for up to --timeout.
Running it again changes nothing.

With --etcd the cluster also serves etcd's v3 API, and all its writes take their revisions from one counter.
That choice is for good.`,
		Example: `  shardctl init
  shardctl init --etcd
  shardctl init --replicas 5 --endpoints db1:7400`,
		Args: cli.Operands(0, 0),
		RunE: a.changing(func([]string) error {
			if !kv.ValidReplicaCount(replicas) {
				return badInput("--replicas is %d: it must be 1, 3, 5 or 7", replicas)
			}
			return a.call(func(ctx context.Context, db *client.Client) error {
				shown := startProgress("initialising")
				defer shown.finish()
				created, err := db.Admin().Found(ctx, replicas, shown.waiting, client.ServeEtcd(etcd))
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
	cmd.Flags().BoolVar(&etcd, "etcd", false, "also serve etcd's v3 API")
	return cmd
}
