package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/meta"
)

// rangeJSON is a range of keys. Each bound is in one of its two fields, as textOrBase64 chooses.
type rangeJSON struct {
	Start       *string `json:"start,omitempty"`
	StartBase64 []byte  `json:"start_base64,omitempty"`
	End         *string `json:"end,omitempty"`
	EndBase64   []byte  `json:"end_base64,omitempty"`
}

func rangeObject(keys client.Range) (object rangeJSON) {
	object.Start, object.StartBase64 = textOrBase64(keys.Start)
	object.End, object.EndBase64 = textOrBase64(keys.End)
	return object
}

// shardJSON is a shard as shards and locate print it with --json.
type shardJSON struct {
	ID client.ShardID `json:"id"`
	rangeJSON
	Leader           string   `json:"leader"`
	Replicas         []string `json:"replicas"`
	Learners         []string `json:"learners"`
	Bytes            int64    `json:"bytes"`
	Load             int      `json:"load"`
	HottestKey       *string  `json:"hottest_key,omitempty"`
	HottestKeyBase64 []byte   `json:"hottest_key_base64,omitempty"`
}

func shardsCommand(a *app) *cobra.Command {
	var system bool
	cmd := &cobra.Command{
		Use:   "shards",
		Short: "List the shards in key order, with their leaders and replicas",
		Long: `List the shards in key order, with their leaders and replicas.
A shard holds the keys from START up to, but without, END. An empty END is unbounded.
LOAD is calls a second, and HOTTEST the key that gets the most of them, if one stands out.
If some keys are on no live node, it names them and exits 1.`,
		Example: `  shardctl shards
  shardctl shards --system --json`,
		Args: cli.Operands(0, 0),
		RunE: a.reading(connected(a.call, func(ctx context.Context, db *client.Client, _ []string) error {
			ask := db.Admin().Shards
			if system {
				ask = db.Admin().SystemShards
			}
			shards, err := ask(ctx)
			if err != nil {
				return err
			}
			return cmp.Or(printShards(a.out, shards...), checkCovered(shards))
		})),
	}
	cmd.Flags().BoolVar(&system, "system", false, "list the cluster's own shards, not those that hold your keys")
	return cmd
}

// checkCovered names the keys whose shards are missing from a list, because no live node holds them.
func checkCovered(shards []client.Shard) error {
	gaps := meta.Gaps(mapped(shards, func(s client.Shard) meta.Range { return meta.Range(s.Range) }))
	if len(gaps) == 0 {
		return nil
	}
	names := english.WordSeries(mapped(gaps, meta.Range.String), "or")
	return failure{fmt.Errorf("the list is incomplete: no live node holds %s; restart the nodes that are down", names), exitNo}
}

func locateCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "locate KEY",
		Short:   "Show the shard that holds a key, or would hold it",
		Example: "  shardctl locate users/alice",
		Args:    cli.Operands(1, 1),
		RunE: a.reading(withOperands(a.keyOperand, a.call, func(ctx context.Context, db *client.Client, key string) error {
			shard, err := db.Admin().Locate(ctx, key)
			if err != nil {
				return err
			}
			return printShards(a.out, shard)
		})),
	}
}

func printShards(out *output, shards ...client.Shard) error {
	header := []string{"SHARD", "START", "END", "LEADER", "REPLICAS", "LEARNERS", "SIZE", "LOAD", "HOTTEST"}
	return list(out, shards, shardObject, header, func(s client.Shard) []string {
		hottest := "-"
		if s.HottestKey != "" {
			hottest = out.show(s.HottestKey)
		}
		return []string{
			fmt.Sprint(s.ID), out.show(s.Range.Start), out.show(s.Range.End),
			textCell(nodeName(s.Leader)), textCell(joinIDs(s.Replicas)), textCell(joinIDs(s.Learners)), sizeCell(s.Bytes),
			loadCell(s.Load), hottest,
		}
	})
}

func shardObject(s client.Shard) shardJSON {
	object := shardJSON{
		ID: s.ID, rangeJSON: rangeObject(s.Range), Bytes: s.Bytes, Load: s.Load,
		Leader: nodeName(s.Leader), Replicas: idStrings(s.Replicas), Learners: idStrings(s.Learners),
	}
	object.HottestKey, object.HottestKeyBase64 = textOrBase64(s.HottestKey)
	return object
}
