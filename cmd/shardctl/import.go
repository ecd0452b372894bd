package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/cmd/shardctl/internal/importfile"
)

// importedJSON is the result of import.
type importedJSON struct {
	Keys    int64 `json:"imported"`
	Leased  int64 `json:"skipped_leased"`
	Limited bool  `json:"limited,omitempty"`
}

func importCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "import {FILE | -}",
		Short: "Store the keys from scan --json, or from an etcd dump",
		Long: `Store the keys from 'shardctl scan --json' or 'etcdctl get -w json', of any size; - is standard input.
Rows replace values as puts would, and a key's last row wins, so running it again is safe.
Expiries are kept. etcd's keys with a lease are skipped, and counted.
It stops at a bad line, with all before it imported: it exits 2 if that is nothing, and otherwise 4.`,
		Example: `  shardctl import export.jsonl
  etcdctl get "" --prefix -w json | shardctl import -
  shardctl --endpoints old:7400 scan --prefix users/ --json | shardctl import -`,
		Args: cli.Operands(1, 1),
		RunE: a.changing(func(args []string) error {
			if args[0] == "-" {
				if isTerminal(a.in) {
					fmt.Fprintln(os.Stderr, "Type the rows, and end them with Ctrl-D.")
				}
				return a.importFrom(a.in)
			}
			file, err := os.Open(args[0])
			if err != nil {
				return badInput("cannot read the input: %w", err)
			}
			defer file.Close()
			if info, err := file.Stat(); err == nil && info.IsDir() {
				return badInput("%s is a directory; if it holds a backup, use shardctl restore", args[0])
			}
			return a.importFrom(file)
		}),
	}
}

// importFrom imports the rows of a file, and says which keys of an etcd dump were left out.
func (a *app) importFrom(file *os.File) error {
	return a.jobWithProgress(func(ctx context.Context, admin *client.Admin, report func(client.Progress)) error {
		var omitted importfile.Omitted
		imported, err := admin.Import(ctx, importfile.Rows(file, &omitted), report)
		if err != nil {
			return err
		}
		words := "ok, imported " + countKeys(imported)
		if omitted.Leased > 0 {
			words += ", and skipped " + countKeys(omitted.Leased) + " with a lease"
		}
		if omitted.Limited {
			words += "\nnote: the dump was made with a limit, and etcd has more keys in its range"
		}
		return a.out.result(importedJSON{Keys: imported, Leased: omitted.Leased, Limited: omitted.Limited}, words)
	})
}
