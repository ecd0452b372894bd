package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
)

// rowJSON is a key as get, scan and add print it.
type rowJSON struct {
	Key         *string `json:"key,omitempty"`
	KeyBase64   []byte  `json:"key_base64,omitempty"`
	Value       *string `json:"value,omitempty"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`
	Revision    int64   `json:"revision,omitempty"`
}

func keyJSON(kv client.KV) rowJSON {
	row := rowJSON{Revision: kv.Revision}
	row.Key, row.KeyBase64 = textOrBase64(kv.Key)
	return row
}

func keyValueJSON(kv client.KV) rowJSON {
	row := keyJSON(kv)
	row.Value, row.ValueBase64 = textOrBase64(string(kv.Value))
	return row
}

func putCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "put KEY [VALUE]",
		Short: "Store a value, from standard input if none is given",
		Example: `  shardctl put greeting hello
  shardctl put photos/cat.jpg < cat.jpg
  shardctl put owner alice --if-absent
  shardctl put --hex 00ff c0ffee
  shardctl put -- options --verbose`,
		Args: operands(1, 2),
	}
	condition := addConditionFlags(cmd)
	cmd.Flags().BoolVar(&condition.absent, "if-absent", false, "write only if the key does not exist")
	cmd.MarkFlagsMutuallyExclusive("if-absent", "if-revision")
	cmd.RunE = a.changing(func(args []string) error {
		key, err := a.out.parseKey(args[0])
		if err != nil {
			return err
		}
		value, err := readValue(a.out.notation, args[1:])
		if err != nil {
			return err
		}
		return a.write(func(ctx context.Context, db *client.Client) (int64, error) {
			return db.Put(ctx, key, value, condition.options()...)
		})
	})
	return cmd
}

func delCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "del KEY",
		Short: "Delete a key; it is no error if it does not exist",
		Example: `  shardctl del greeting
  shardctl del owner --if-revision 1798761600000123`,
		Args: operands(1, 1),
	}
	condition := addConditionFlags(cmd)
	cmd.RunE = a.changing(func(args []string) error {
		key, err := a.out.parseKey(args[0])
		if err != nil {
			return err
		}
		return a.write(func(ctx context.Context, db *client.Client) (int64, error) {
			return db.Delete(ctx, key, condition.options()...)
		})
	})
	return cmd
}

// write makes one write and prints its revision.
func (a *app) write(do func(context.Context, *client.Client) (revision int64, err error)) error {
	return a.call(func(ctx context.Context, db *client.Client) error {
		revision, err := do(ctx, db)
		if err != nil {
			return err
		}
		return a.out.result(rowJSON{Revision: revision}, fmt.Sprintf("ok, revision %d", revision))
	})
}

func getCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "get KEY",
		Short: "Print a value's bytes; a newline follows only on a terminal",
		Example: `  shardctl get greeting
  shardctl get photos/cat.jpg > cat.jpg
  shardctl get greeting --json    # with its revision`,
		Args: operands(1, 1),
		RunE: a.reading(func(args []string) error {
			key, err := a.out.parseKey(args[0])
			if err != nil {
				return err
			}
			return a.call(func(ctx context.Context, db *client.Client) error {
				kv, err := db.Get(ctx, key)
				if err != nil {
					return err
				}
				return printValue(a.out, kv)
			})
		}),
	}
}

func printValue(out *output, kv client.KV) error {
	if out.json {
		return out.encoder.Encode(keyValueJSON(kv))
	}
	format := "%s"
	if out.notation == asHex {
		format = "%x"
	}
	if isTerminal(out.file) {
		format += "\n"
	}
	_, err := fmt.Fprintf(out, format, kv.Value)
	return err
}

func addCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "add KEY DELTA",
		Short: "Add to a counter atomically, and print its new value",
		Long:  "Add to a counter atomically, and print its new value.\nA counter is stored as decimal text, and an absent key counts as zero.",
		Example: `  shardctl add visits 1
  shardctl add stock/apples -5`,
		Args: operands(2, 2),
		RunE: a.changing(func(args []string) error {
			key, err := a.out.parseKey(args[0])
			if err != nil {
				return err
			}
			delta, err := strconv.ParseInt(args[1], 10, 64)
			if err != nil {
				return badInput("DELTA is %q: it must be a whole number that fits in 64 bits, such as 1 or -5", args[1])
			}
			return a.call(func(ctx context.Context, db *client.Client) error {
				sum, err := db.Add(ctx, key, delta)
				if err != nil {
					return err
				}
				text := strconv.FormatInt(sum, 10)
				return a.out.result(keyValueJSON(client.KV{Key: key, Value: []byte(text)}), text)
			})
		}),
	}
}

// condition is the flags that make a write conditional.
type condition struct {
	absent   bool
	revision *int64
}

func addConditionFlags(cmd *cobra.Command) *condition {
	c := &condition{}
	cmd.Flags().Func("if-revision", "write only if the key has this `revision`; 0 means absent", func(typed string) error {
		revision, err := strconv.ParseInt(typed, 10, 64)
		if err != nil || revision < 0 {
			return badInput("a revision is a number from 0 up, as 'shardctl get --json' shows it")
		}
		c.revision = &revision
		return nil
	})
	return c
}

func (c *condition) options() []client.WriteOption {
	switch {
	case c.absent:
		return []client.WriteOption{client.IfAbsent()}
	case c.revision != nil:
		return []client.WriteOption{client.IfRevision(*c.revision)}
	default:
		return nil
	}
}

// maxInputBytes lets the size of a value somewhat past the limit be named, and still ends an endless input.
const maxInputBytes = 16 * meta.MaxValueBytes

// readValue takes the argument if there is one, and otherwise standard input.
func readValue(n notation, args []string) ([]byte, error) {
	if len(args) == 0 {
		if isTerminal(os.Stdin) {
			fmt.Fprintln(os.Stderr, "Type the value, and end it with Ctrl-D.")
		}
		input, err := io.ReadAll(io.LimitReader(os.Stdin, maxInputBytes+1))
		if err != nil {
			return nil, badInput("cannot read the value: %w", err)
		}
		if len(input) > maxInputBytes {
			return nil, badInput("value is too large: over %d bytes, and the limit is %d (4 MiB); store it in parts", maxInputBytes, meta.MaxValueBytes)
		}
		args = []string{string(input)}
	}
	value, err := n.parse("the value", args[0])
	if err != nil {
		return nil, err
	}
	if err := meta.CheckValue(len(value)); err != nil {
		return nil, failure{err, exitBadInput}
	}
	return []byte(value), nil
}
