package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/cli"
)

type recoveryJSON struct {
	Applied  bool       `json:"applied"`
	WriteOff []string   `json:"write_off"`
	Losses   []lossJSON `json:"losses"`
}

type lossJSON struct {
	Shard  client.ShardID `json:"shard"`
	System bool           `json:"system"`
	rangeJSON
	Survivor string `json:"survivor"`
	Revision int64  `json:"revision"`
}

func recoverCommand(a *app) *cobra.Command {
	var apply bool
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Bring back the shards that have lost their majority for good",
		Long: `Bring back the shards that have lost their majority for good, each from its most advanced survivor.
Without --apply it only shows the plan: the nodes to write off, and the keys that may have lost writes.

Applying cannot be undone. It writes off every node that is down, so first start all that can be started, and make sure
that the others are stopped and not only cut off. If it is interrupted, run it again.`,
		Example: `  shardctl recover
  shardctl recover --apply`,
		Args: cli.Operands(0, 0),
	}
	run := func([]string) error {
		return a.job(func(ctx context.Context, db *client.Client) error { return a.recover(ctx, db.Admin(), apply) })
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if apply {
			return a.changing(run)(cmd, args)
		}
		return a.reading(run)(cmd, args)
	}
	cmd.Flags().BoolVar(&apply, "apply", false, "carry the plan out")
	return cmd
}

func (a *app) recover(ctx context.Context, admin *client.Admin, apply bool) error {
	shown := startProgress("asking the nodes what they hold")
	plan, err := admin.PlanRecovery(ctx)
	if err != nil {
		shown.finish()
		return err
	}
	applied := false
	if apply {
		shown.set("recovering")
		var done client.Recovery
		if done, err = admin.Recover(ctx, plan); err == nil {
			plan, applied = done, true
		}
	}
	shown.finish()
	// After a failure the plan still names the keys at risk, which another run may no longer know.
	return errors.Join(err, printRecovery(a.out, plan, applied))
}

func printRecovery(out *output, r client.Recovery, applied bool) error {
	if out.json {
		object := recoveryJSON{Applied: applied, WriteOff: idStrings(r.WriteOff), Losses: []lossJSON{}}
		for _, loss := range r.Losses {
			object.Losses = append(object.Losses, lossObject(loss))
		}
		return out.encoder.Encode(object)
	}
	if len(r.Losses) == 0 {
		return out.result(nil, "nothing to recover: every shard has a live majority")
	}
	header := []string{"SHARD", "START", "END", "SURVIVOR", "MAY HAVE LOST"}
	if err := list(out, r.Losses, lossObject, header, func(loss client.Loss) []string { return lossCells(out, loss) }); err != nil {
		return err
	}
	return out.result(nil, "\n"+hazards(r.Losses)+nextStep(r, applied))
}

// hazards is the harm that reaches beyond the rows of the table.
func hazards(losses []client.Loss) (lines string) {
	if slices.ContainsFunc(losses, func(loss client.Loss) bool { return !loss.System }) {
		lines += "A transaction that wrote to these keys may be left half done, here or in any other keys that it wrote to.\n"
	}
	if slices.ContainsFunc(losses, func(loss client.Loss) bool { return loss.System }) {
		lines += "A recent bar or setting may be lost, and grants may be withheld: check 'shardctl bars', 'config get' and 'grants', then 'reinstate'.\n"
	}
	return lines
}

func nextStep(r client.Recovery, applied bool) string {
	const recovered = "ok, these shards are recovered, and each serves as soon as it has elected a leader"
	nodes := english.WordSeries(idStrings(r.WriteOff), "and")
	switch {
	case applied && nodes != "":
		return fmt.Sprintf("%s; %s can never come back, so start new nodes with --join", recovered, nodes)
	case applied:
		return recovered
	case nodes != "":
		return fmt.Sprintf("This plan writes off %s for good. Start any that can be started, and only then run 'shardctl recover --apply'.", nodes)
	}
	return "Run 'shardctl recover --apply' to carry this plan out."
}

func lossObject(loss client.Loss) lossJSON {
	return lossJSON{Shard: loss.Shard, System: loss.System, rangeJSON: rangeObject(loss.Range), Survivor: nodeName(loss.Survivor), Revision: loss.Revision}
}

func lossCells(out *output, loss client.Loss) []string {
	shard, lost := fmt.Sprint(loss.Shard), "writes after "+time.UnixMicro(loss.Revision).UTC().Format(time.RFC3339)
	switch {
	case loss.System:
		return []string{"system", "-", "-", textCell(nodeName(loss.Survivor)), "the last changes to nodes, settings and grants"}
	case loss.Survivor == 0:
		shard, lost = "-", "everything"
	case loss.Revision < time.Hour.Microseconds():
		lost = "all writes: the survivor has applied none"
	}
	return []string{shard, out.show(loss.Range.Start), out.show(loss.Range.End), textCell(nodeName(loss.Survivor)), lost}
}
