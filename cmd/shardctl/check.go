package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
)

// checkJSON is the result of one shard's consistency check.
type checkJSON struct {
	Shard     client.ShardID    `json:"shard"`
	Index     uint64            `json:"index"`
	Agree     bool              `json:"agree"`
	Hashes    map[string]string `json:"hashes"`
	Divergent []string          `json:"odd"`
	Unchecked []string          `json:"unchecked"`
}

func checkCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Compare the replicas of every shard, and replace any that differs",
		Long: `Have the replicas of every shard hash themselves at one index of their log, and compare the hashes. The shards serve meanwhile.
A replica that differs from a majority is named, and the cluster replaces it. If any differ, it exits 1.
The cluster also does this by itself, slowly, once in each check-interval.`,
		Example: "  shardctl check",
		Args:    cli.Operands(0, 0),
		RunE:    a.reading(connected(a.job, a.check)),
	}
}

// check runs a consistency check of every shard, and prints those whose replicas diverge.
func (a *app) check(ctx context.Context, db *client.Client, _ []string) error {
	var checks []client.ShardCheck
	shown := startProgress("checking")
	err := a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) error {
		go a.resetWhileLed(ctx, stall, func(ctx context.Context) ([]client.Shard, error) { return everyShard(ctx, db.Admin()) },
			func(client.Shard) bool { return true })
		return db.Admin().Check(ctx, func(check client.ShardCheck) {
			checks = append(checks, check)
			stall.Reset(a.timeout)
			shown.set("checked " + english.Plural(len(checks), "shard", ""))
		})
	})
	shown.finish()
	slices.SortFunc(checks, func(a, b client.ShardCheck) int { return cmp.Compare(a.Shard, b.Shard) })
	differing := slices.DeleteFunc(slices.Clone(checks), client.ShardCheck.Agree)
	switch {
	case a.out.json:
		err = errors.Join(err, list(a.out, checks, checkObject, nil, nil))
	case len(differing) > 0:
		err = errors.Join(err, a.out.table([]string{"SHARD", "INDEX", "HASHES", "VERDICT"}, mapped(differing, checkCells)))
	case err == nil:
		_, err = fmt.Fprintln(a.out, agreement(checks))
	}
	if len(differing) > 0 {
		return failure{errors.Join(fmt.Errorf("the replicas of %s differ", english.Plural(len(differing), "shard", "")), err), exitNo}
	}
	return err
}

// everyShard lists the system shard and the users' shards, or none at all if any is missing from the answers.
func everyShard(ctx context.Context, admin *client.Admin) ([]client.Shard, error) {
	system, err := admin.SystemShards(ctx)
	if err != nil {
		return nil, err
	}
	shards, err := admin.Shards(ctx)
	if len(system) == 0 || checkCovered(shards) != nil {
		return nil, err
	}
	return append(system, shards...), err
}

// agreement words the result of a check that found no divergence. It counts users' shards apart from the system shard, as
// status does.
func agreement(checks []client.ShardCheck) string {
	var unchecked []client.NodeID
	for _, check := range checks {
		unchecked = append(unchecked, check.Unchecked...)
	}
	words := fmt.Sprintf("ok, the replicas agree in %s and the system shard", english.Plural(len(checks)-1, "shard", ""))
	if len(unchecked) > 0 {
		words += fmt.Sprintf("; %s on %s could not be checked, being down or far behind",
			english.Plural(len(unchecked), "replica", ""), seriesOf(slices.Compact(slices.Sorted(slices.Values(unchecked)))))
	}
	return words
}

func checkObject(c client.ShardCheck) checkJSON {
	object := checkJSON{
		Shard: c.Shard, Index: c.Index, Agree: c.Agree(),
		Hashes: map[string]string{}, Divergent: idStrings(c.Odd), Unchecked: idStrings(c.Unchecked),
	}
	for node, hash := range c.Hashes {
		object.Hashes[node.String()] = hash.String()
	}
	return object
}

func checkCells(c client.ShardCheck) []string {
	hashes := mapped(slices.Sorted(maps.Keys(c.Hashes)), func(n client.NodeID) string { return fmt.Sprintf("%v=%v", n, c.Hashes[n]) })
	verdict := "no majority agrees, so nothing is replaced"
	if len(c.Odd) > 0 {
		verdict = "replacing the replica on " + seriesOf(c.Odd)
	}
	return []string{fmt.Sprint(c.Shard), fmt.Sprint(c.Index), strings.Join(hashes, " "), verdict}
}
