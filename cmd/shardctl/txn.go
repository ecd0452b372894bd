package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/meta"
)

// maxTxnInput has room for the largest transaction, even with each byte written as a six-character escape.
const maxTxnInput = 8 * meta.MaxTransactionBytes

// txnJSON is the result of txn.
type txnJSON struct {
	Succeeded bool        `json:"succeeded"`
	Revision  int64       `json:"revision"`
	Results   []typedJSON `json:"results"`
}

func txnCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "txn",
		Short: "Run a transaction over any shards, given as JSON on standard input",
		Long: `Run a transaction over any shards, given as JSON on standard input: {"if":[...],"then":[...],"else":[...]}
If all the conditions hold it runs "then". Otherwise it runs "else", and exits 1. Either is atomic.

Conditions:
  {"key":"a","revision":0}               0 means absent
  {"key":"a","value":"1","is":"less"}    "is" is equal (the default), not_equal, less or greater

Operations, each of which sees those before it:
  {"put":"a","value":"1","ttl":"30s"}    "ttl" is optional
  {"delete":"a"}
  {"add":"a","delta":-5}
  {"get":"a"}

For bytes that are not UTF-8, write key_base64, value_base64, put_base64 and so on, or use --hex.
It prints the revision, then a line for each get and add: the key and, unless it is absent, a tab and its value.`,
		Example: `  echo '{"if":[{"key":"a","revision":0}],"then":[{"put":"a","value":"1"}],"else":[{"get":"a"}]}' | shardctl txn
  shardctl txn --json < transfer.json`,
		Args: cli.Operands(0, 0),
		RunE: a.changing(withOperands(a.readTxn, a.call, func(ctx context.Context, db *client.Client, txn parsedTxn) error {
			result, err := db.Commit(ctx, txn.txn())
			if err != nil {
				return err
			}
			return printTxn(a.out, txn, result)
		})),
	}
}

// readTxn reads a transaction from standard input. The command has no other operands.
func (a *app) readTxn([]string) (parsedTxn, error) {
	input, err := a.readInput("the transaction", maxTxnInput)
	if err != nil {
		return parsedTxn{}, err
	}
	if len(input) > maxTxnInput {
		return parsedTxn{}, badInput("transaction is too large: over %d bytes of JSON, "+
			"and the limit is 16 MiB of keys and values; commit it in parts", maxTxnInput)
	}
	txn, err := parseTxn(a.out.notation, input)
	return txn, withCode(exitBadInput, err)
}

// printTxn prints the results of the branch that ran. It fails with exitNo if that was "else".
func printTxn(out *output, txn parsedTxn, result client.TxnResult) error {
	verdict, ran := "ok", txn.Then
	if !result.Succeeded {
		verdict, ran = "condition false", txn.Else
	}
	object := txnJSON{Succeeded: result.Succeeded, Revision: result.Revision, Results: []typedJSON{}}
	lines := []string{fmt.Sprintf("%s, revision %d", verdict, result.Revision)}
	for i, kv := range result.Results {
		row := keyJSON(kv)
		switch {
		case kv.Revision != 0:
			row = keyValueJSON(kv)
			lines = append(lines, out.showRow(kv))
		case ran[i].verb == verbGet:
			lines = append(lines, out.show(kv.Key))
		}
		object.Results = append(object.Results, typedJSON{string(ran[i].verb), row})
	}
	err := out.result(object, strings.Join(lines, "\n"))
	if !result.Succeeded {
		return failure{errors.New(`a condition is false, so "then" did not run`), exitNo}
	}
	return err
}
