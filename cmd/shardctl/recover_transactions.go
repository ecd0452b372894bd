package main

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/shardd/shardd/client"
)

// shownUndoneKeys is how many of the keys that a rollback changes are shown to people. JSON has all that the plan lists.
const shownUndoneKeys = 20

type transactionsJSON struct {
	Finished        int           `json:"finished"`
	Aborted         int           `json:"aborted"`
	Torn            []tornJSON    `json:"torn"`
	MoreTorn        bool          `json:"more_torn"`
	UncheckedBefore int64         `json:"unchecked_before"`
	Rollback        *rollbackJSON `json:"rollback"`
}

type tornJSON struct {
	Revision int64          `json:"revision"`
	Kept     []namedKeyJSON `json:"kept"`
	Lost     []rangeJSON    `json:"lost"`
}

type rollbackJSON struct {
	Revision int64          `json:"revision"`
	Begun    bool           `json:"begun"`
	Writes   int64          `json:"writes"`
	KeyCount int64          `json:"key_count"`
	Keys     []namedKeyJSON `json:"keys"`
}

type namedKeyJSON struct {
	Key       *string `json:"key,omitempty"`
	KeyBase64 []byte  `json:"key_base64,omitempty"`
}

func transactionsObject(r client.Recovery) transactionsJSON {
	object := transactionsJSON{Finished: r.Finished, Aborted: r.Aborted, Torn: []tornJSON{}, MoreTorn: r.MoreTorn, UncheckedBefore: r.UncheckedBefore}
	for _, torn := range r.Torn {
		object.Torn = append(object.Torn, tornObject(torn))
	}
	if b := r.Rollback; b != nil {
		object.Rollback = &rollbackJSON{Revision: b.Revision, Begun: b.Begun, Writes: b.Writes, KeyCount: b.KeyCount, Keys: keyObjects(b.Keys)}
	}
	return object
}

func tornObject(torn client.TornTransaction) tornJSON {
	object := tornJSON{Revision: torn.Revision, Kept: keyObjects(torn.Kept)}
	for _, keys := range torn.Lost {
		object.Lost = append(object.Lost, rangeObject(keys))
	}
	return object
}

func keyObjects(keys []string) []namedKeyJSON {
	objects := make([]namedKeyJSON, len(keys))
	for i, key := range keys {
		objects[i].Key, objects[i].KeyBase64 = textOrBase64(key)
	}
	return objects
}

func tears(r client.Recovery) bool { return len(r.Torn) > 0 || r.MoreTorn }

func rollbackBegun(r client.Recovery) bool { return r.Rollback != nil && r.Rollback.Begun }

// tornKey is a row of the table of torn transactions.
type tornKey struct {
	revision   int64
	keys, fate string
}

func printTorn(out *output, all []client.TornTransaction) error {
	var rows []tornKey
	for _, torn := range all {
		for _, key := range torn.Kept {
			rows = append(rows, tornKey{torn.Revision, out.show(key), "survives"})
		}
		for _, keys := range torn.Lost {
			rows = append(rows, tornKey{torn.Revision, lostCell(out, keys), "lost"})
		}
	}
	cells := func(row tornKey) []string { return []string{fmt.Sprint(row.revision), row.keys, row.fate} }
	return list(out, rows, cells, []string{"TORN AT REVISION", "KEY", "WRITE"}, cells)
}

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
		lines += fmt.Sprintf("History before revision %d is gone, so an older transaction is checked only through the keys that have not been written since.\n",
			r.UncheckedBefore)
	}
	return lines
}

// choices is for a plan that tears transactions.
func choices(out *output, r client.Recovery) string {
	const keep = "  --apply --keep-writes\n      keeps every surviving write, and leaves these transactions half done.\n"
	if r.Rollback == nil {
		return "The history no longer reaches back before the torn transactions, so one choice is left:\n" + keep
	}
	return fmt.Sprintf("This plan tears transactions, so choose one of:\n%s  --apply --roll-back-to %d\n      takes every shard back to that revision, "+
		"and so undoes %s.\n      It also undoes whatever is written until then.\n",
		keep, r.Rollback.Revision, undone(out, r.Rollback))
}

func undone(out *output, b *client.Rollback) string {
	var names []string
	for _, key := range b.Keys[:min(len(b.Keys), shownUndoneKeys)] {
		names = append(names, out.show(key))
	}
	if more := b.KeyCount - int64(len(names)); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return fmt.Sprintf("%s to %s: %s", english.Plural(int(b.Writes), "write", ""), english.Plural(int(b.KeyCount), "key", ""), strings.Join(names, ", "))
}

func rolledBack(out *output, b *client.Rollback) string {
	if b.Writes == 0 {
		return fmt.Sprintf("The rollback to revision %d is finished.\n", b.Revision)
	}
	return fmt.Sprintf("Every shard is rolled back to revision %d, so no transaction is torn. That undid %s.\n", b.Revision, undone(out, b))
}
