package main

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/shardd/shardd/client"
)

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
