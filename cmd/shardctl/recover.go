package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
)

// recoveryJSON is the plan of an unsafe recovery, or what was done if Applied is set.
type recoveryJSON struct {
	Applied  bool       `json:"applied"`
	WriteOff []string   `json:"write_off"`
	Losses   []lossJSON `json:"losses"`
	// LostLeases is only for an etcd cluster.
	LostLeases int `json:"lost_leases,omitempty"`
	transactionsJSON
}

// lossJSON is a range that has lost its majority, and may have lost the writes after Revision.
type lossJSON struct {
	Shard  client.ShardID `json:"shard"`
	System bool           `json:"system"`
	rangeJSON
	Survivor string `json:"survivor"`
	Revision int64  `json:"revision"`
}

// recoverFlags are the flags of an unsafe recovery.
type recoverFlags struct {
	apply, keepWrites bool
	rollBackTo        int64
}

func recoverCommand(a *app) *cobra.Command {
	var flags recoverFlags
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Bring back the shards that have lost their majority for good",
		Long: `Bring back the shards that have lost their majority for good, each from its most advanced survivor.
Without --apply it only shows the plan: the nodes to write off, the keys that may have lost writes, and the keys of any
transaction that would be torn. If there is one, --apply needs --keep-writes or --roll-back-to.

Applying cannot be undone. It writes off every node that is down, so first start all that can be started, and make sure
that the others are stopped and not only cut off. If it is interrupted, run it again.`,
		Example: `  shardctl recover
  shardctl recover --apply
  shardctl recover --apply --keep-writes`,
		Args: cli.Operands(0, 0),
	}
	run := func([]string) error {
		if err := flags.check(cmd.Flags().Changed("roll-back-to")); err != nil {
			return err
		}
		return a.job(func(ctx context.Context, db *client.Client) error { return a.recover(ctx, db.Admin(), flags) })
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.apply {
			return a.changing(run)(cmd, args)
		}
		return a.reading(run)(cmd, args)
	}
	cmd.Flags().BoolVar(&flags.apply, "apply", false, "carry the plan out")
	cmd.Flags().BoolVar(&flags.keepWrites, "keep-writes", false, "keep every surviving write, though that leaves transactions torn")
	cmd.Flags().Int64Var(&flags.rollBackTo, "roll-back-to", 0, "undo in every shard all writes after the `REVISION` that the plan names")
	return cmd
}

// check refuses flags that contradict each other. rollsBack says whether --roll-back-to was given.
func (f recoverFlags) check(rollsBack bool) error {
	switch {
	case rollsBack && f.keepWrites:
		return badInput("give either --keep-writes or --roll-back-to")
	case rollsBack && f.rollBackTo <= 0:
		return badInput("--roll-back-to is %d: give the revision that the plan names", f.rollBackTo)
	case (rollsBack || f.keepWrites) && !f.apply:
		return badInput("--keep-writes and --roll-back-to need --apply; without them the plan shows both choices")
	}
	return nil
}

// choose decides what becomes of torn transactions. It refuses a rollback to any revision but the plan's, so that nothing
// is undone that the operator has not been shown.
func (f recoverFlags) choose(plan client.Recovery) (client.RecoveryChoice, error) {
	switch {
	case !tears(plan) || rollbackBegun(plan):
		return 0, nil
	case f.keepWrites:
		return client.KeepWrites, nil
	case plan.Rollback == nil:
		return 0, badInput("this plan tears transactions, and it is too late to roll back; add --keep-writes to accept that")
	case f.rollBackTo != plan.Rollback.Revision:
		return 0, badInput("this plan tears transactions; add --keep-writes, or --roll-back-to %d", plan.Rollback.Revision)
	}
	return client.RollBack, nil
}

// recover plans an unsafe recovery, applies the plan if --apply is given, and prints it.
func (a *app) recover(ctx context.Context, admin *client.Admin, flags recoverFlags) error {
	shown := startProgress("asking the nodes what they hold")
	plan, err := admin.PlanRecovery(ctx)
	if err != nil {
		shown.finish()
		return err
	}
	if flags.apply {
		plan, err = flags.carryOut(ctx, admin, plan, shown)
	}
	shown.finish()
	// After a failure the plan still names the keys at risk, which another run may no longer know.
	return errors.Join(err, printRecovery(a.out, plan, flags.apply && err == nil))
}

// carryOut applies a plan, and returns what was done. After a failure it returns the plan.
func (f recoverFlags) carryOut(ctx context.Context, admin *client.Admin, plan client.Recovery, shown *progress) (client.Recovery, error) {
	choice, err := f.choose(plan)
	if err != nil {
		return plan, err
	}
	plan.Choice = choice
	shown.set("recovering")
	done, err := admin.Recover(ctx, plan)
	if err != nil {
		return plan, err
	}
	return done, nil
}

// printRecovery prints a plan, or what was done if applied is set.
func printRecovery(out *output, r client.Recovery, applied bool) error {
	if out.json {
		return out.encoder.Encode(recoveryJSON{applied, idStrings(r.WriteOff), mapped(r.Losses, lossObject), r.LostLeases, transactionsObject(r)})
	}
	if len(r.Losses) == 0 && !rollbackBegun(r) {
		return out.result(nil, lostLeases(r)+"nothing to recover: every shard has a live majority")
	}
	if len(r.Losses) > 0 {
		header := []string{"SHARD", "START", "END", "SURVIVOR", "MAY HAVE LOST"}
		cells := func(loss client.Loss) []string { return out.lossCells(loss, r.Etcd) }
		if err := out.table(header, mapped(r.Losses, cells)); err != nil {
			return err
		}
		fmt.Fprintln(out)
	}
	if len(r.Torn) > 0 {
		if err := printTorn(out, r.Torn); err != nil {
			return err
		}
		fmt.Fprintln(out)
	}
	if applied {
		return out.result(nil, hazards(r)+recovered(out, r))
	}
	return out.result(nil, hazards(r)+nextStep(out, r))
}

// hazards words the harm that the tables do not show.
func hazards(r client.Recovery) string {
	lines := transactionNotes(r)
	if r.Etcd && slices.ContainsFunc(r.Losses, func(loss client.Loss) bool { return !loss.System }) {
		lines += "A deletion of a range through etcd's API leaves no trace of its other shards, so one that is torn is not listed.\n"
	}
	if slices.ContainsFunc(r.Losses, func(loss client.Loss) bool { return loss.System }) {
		lines += "A recent bar or setting may be lost, and grants may be withheld: " +
			"check 'shardctl bars', 'config get' and 'grants', then 'reinstate'.\n"
		if r.Etcd {
			lines += "Recent leases may be lost too. Revisions go on 100,000,000,000 higher, and etcd's history is compacted there.\n"
		}
	}
	return lines + lostLeases(r)
}

// lostLeases words what has become of the keys whose leases were lost, if there are any.
func lostLeases(r client.Recovery) string {
	if r.LostLeases == 0 {
		return ""
	}
	return fmt.Sprintf("%s had keys and no record. Those keys are deleted in a minute, unless their holders renew.\n",
		english.Plural(r.LostLeases, "lease", ""))
}

// nextStep tells the operator how to apply a plan.
func nextStep(out *output, r client.Recovery) (lines string) {
	switch {
	case rollbackBegun(r):
		lines = fmt.Sprintf("A rollback to revision %d was interrupted, and shards serve nobody until it is finished.\n", r.Rollback.Revision)
	case tears(r):
		lines = choices(out, r)
	}
	if nodes := seriesOf(r.WriteOff); nodes != "" {
		return lines + fmt.Sprintf("This plan writes off %s for good. Start any that can be started, "+
			"and only then run 'shardctl recover --apply'.", nodes)
	}
	return lines + "Run 'shardctl recover --apply' to carry this plan out."
}

// recovered words the outcome of a plan that was applied.
func recovered(out *output, r client.Recovery) (lines string) {
	switch {
	case rollbackBegun(r):
		lines = rolledBack(out, r.Rollback)
	case tears(r):
		lines = "These transactions are left half done.\n"
	}
	lines += "ok, these shards are recovered, and each serves as soon as it has elected a leader"
	if nodes := seriesOf(r.WriteOff); nodes != "" {
		lines += fmt.Sprintf("; %s can never come back, so start new nodes with --join", nodes)
	}
	return lines
}

func lossObject(loss client.Loss) lossJSON {
	return lossJSON{
		Shard: loss.Shard, System: loss.System, rangeJSON: rangeObject(loss.Range),
		Survivor: nodeName(loss.Survivor), Revision: loss.Revision,
	}
}

// lossCells is a loss's row in the table.
func (o *output) lossCells(loss client.Loss, etcd bool) []string {
	shard, lost := fmt.Sprint(loss.Shard), fmt.Sprintf("writes after revision %d", loss.Revision)
	switch {
	case loss.System:
		return []string{"system", "-", "-", textCell(nodeName(loss.Survivor)), "the last changes to nodes, settings and grants"}
	case loss.Survivor == 0:
		shard = "-"
		lost = "everything"
	case !etcd && loss.Revision < time.Hour.Microseconds(): // A write's revision is a time, and so far larger.
		lost = "all writes: the survivor has applied none"
	}
	return []string{shard, o.show(loss.Range.Start), o.show(loss.Range.End), textCell(nodeName(loss.Survivor)), lost}
}

// shownUndoneKeys is how many of the keys that a rollback changes are shown to people. JSON has all that the plan lists.
const shownUndoneKeys = 20

// transactionsJSON is what an unsafe recovery does to transactions.
type transactionsJSON struct {
	Finished        int           `json:"finished"`
	Aborted         int           `json:"aborted"`
	Torn            []tornJSON    `json:"torn"`
	MoreTorn        bool          `json:"more_torn"`
	UncheckedBefore int64         `json:"unchecked_before"`
	Rollback        *rollbackJSON `json:"rollback"`
}

// tornJSON is a transaction of which some writes survive and others are lost.
type tornJSON struct {
	Revision int64       `json:"revision"`
	Kept     []rowJSON   `json:"kept"`
	Lost     []rangeJSON `json:"lost"`
}

// rollbackJSON is what a rollback to Revision would undo.
type rollbackJSON struct {
	Revision int64     `json:"revision"`
	Begun    bool      `json:"begun"`
	Writes   int64     `json:"writes"`
	KeyCount int64     `json:"key_count"`
	Keys     []rowJSON `json:"keys"`
}

func transactionsObject(r client.Recovery) transactionsJSON {
	object := transactionsJSON{
		Finished: r.Finished, Aborted: r.Aborted,
		Torn: mapped(r.Torn, tornObject), MoreTorn: r.MoreTorn, UncheckedBefore: r.UncheckedBefore,
	}
	if b := r.Rollback; b != nil {
		object.Rollback = &rollbackJSON{
			Revision: b.Revision, Begun: b.Begun, Writes: b.Writes, KeyCount: b.KeyCount, Keys: mapped(b.Keys, keyObject),
		}
	}
	return object
}

func tornObject(torn client.TornTransaction) tornJSON {
	object := tornJSON{Revision: torn.Revision, Kept: mapped(torn.Kept, keyObject)}
	for _, keys := range torn.Lost {
		object.Lost = append(object.Lost, rangeObject(keys))
	}
	return object
}

func keyObject(key string) rowJSON { return keyJSON(client.KV{Key: key}) }

// tears reports whether a plan would leave some transaction with only a part of its writes.
func tears(r client.Recovery) bool { return len(r.Torn) > 0 || r.MoreTorn }

func rollbackBegun(r client.Recovery) bool { return r.Rollback != nil && r.Rollback.Begun }

// printTorn prints a table with each write of the torn transactions, and whether it survives.
func printTorn(out *output, all []client.TornTransaction) error {
	var rows [][]string
	for _, torn := range all {
		for _, key := range torn.Kept {
			rows = append(rows, []string{fmt.Sprint(torn.Revision), out.show(key), "survives"})
		}
		for _, keys := range torn.Lost {
			rows = append(rows, []string{fmt.Sprint(torn.Revision), lostCell(out, keys), "lost"})
		}
	}
	return out.table([]string{"TORN AT REVISION", "KEY", "WRITE"}, rows)
}

// lostCell shows a lost write's key, or the range that it was in if the plan knows no more.
func lostCell(out *output, keys client.Range) string {
	if keys.End == keys.Start+"\x00" {
		return out.show(keys.Start)
	}
	return fmt.Sprintf("some from %s to %s", out.show(keys.Start), out.show(keys.End))
}

// transactionNotes is what there is to say of transactions besides the table.
func transactionNotes(r client.Recovery) (lines string) {
	if r.MoreTorn {
		lines += "More transactions may be torn than can be listed.\n"
	}
	if r.Finished+r.Aborted > 0 {
		lines += fmt.Sprintf("Of the transactions that were under way: %d finished, %d aborted.\n", r.Finished, r.Aborted)
	}
	if r.UncheckedBefore != 0 {
		lines += fmt.Sprintf("History before revision %d is gone, so an older transaction is checked "+
			"only through the keys that have not been written since.\n", r.UncheckedBefore)
	}
	return lines
}

// choices words the ways to apply a plan that tears transactions.
func choices(out *output, r client.Recovery) string {
	const keep = "  --apply --keep-writes\n      keeps every surviving write, and leaves these transactions half done.\n"
	if r.Rollback == nil {
		return "The history no longer reaches back before the torn transactions, so one choice is left:\n" + keep
	}
	return fmt.Sprintf("This plan tears transactions, so choose one of:\n%s  --apply --roll-back-to %d\n"+
		"      takes every shard back to that revision, and so undoes %s.\n      It also undoes whatever is written until then.\n",
		keep, r.Rollback.Revision, undone(out, r.Rollback))
}

// undone words the writes that a rollback takes back.
func undone(out *output, b *client.Rollback) string {
	names := mapped(b.Keys[:min(len(b.Keys), shownUndoneKeys)], out.show)
	if more := b.KeyCount - int64(len(names)); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return fmt.Sprintf("%s to %s: %s", english.Plural(int(b.Writes), "write", ""), english.Plural(int(b.KeyCount), "key", ""),
		strings.Join(names, ", "))
}

// rolledBack words a rollback that has been carried out.
func rolledBack(out *output, b *client.Rollback) string {
	if b.Writes == 0 {
		return fmt.Sprintf("The rollback to revision %d is finished.\n", b.Revision)
	}
	return fmt.Sprintf("Every shard is rolled back to revision %d, so no transaction is torn. That undid %s.\n", b.Revision, undone(out, b))
}
