package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/backup"
)

// backupJSON is a backup as backup and restore print it with --json.
type backupJSON struct {
	ID       string    `json:"id"`
	Taken    time.Time `json:"taken"`
	Revision int64     `json:"revision"`
	Keys     int64     `json:"keys"`
	Bytes    int64     `json:"bytes"`
	Shards   int       `json:"shards"`
	Grants   int       `json:"grants"`
	Previous string    `json:"previous,omitempty"`
	Deleted  int64     `json:"deleted,omitempty"`
}

func backupCommand(a *app) *cobra.Command {
	var since string
	cmd := &cobra.Command{
		Use:   "backup {DIR | -}",
		Short: "Write one snapshot of the whole cluster to a directory or a pipe",
		Long: `Write one snapshot of the whole cluster: keys, expiries, settings, grants and boundaries. It serves as usual meanwhile.
DIR is on this machine, is made if need be, and must not hold a backup. Only you can read the files.
With - it writes one compressed stream to standard output, and its result to standard error.
With --since it holds only what has changed. If the history since then is gone it exits 2: take a full backup.
It refuses a cluster whose restore has not finished.`,
		Example: `  shardctl backup backups/monday
  shardctl backup backups/tuesday --since backups/monday
  shardctl backup - | aws s3 cp - s3://bucket/monday`,
		Args: cli.Operands(1, 1),
	}
	cmd.Flags().StringVar(&since, "since", "", "write an increment since this `backup`: a directory, a file or -")
	cmd.RunE = a.changing(func(args []string) error {
		var options []client.BackupOption
		if cmd.Flags().Changed("since") {
			previous, err := a.backupSource(since, "shardctl backup DIR --since -")
			if err != nil {
				return err
			}
			options = append(options, client.IncrementSince(previous))
		}
		err := a.backUp(args[0], options)
		if len(options) > 0 && errors.Is(err, client.ErrCompacted) {
			return withCode(exitBadInput, err)
		}
		return err
	})
	return cmd
}

func (a *app) backUp(to string, options []client.BackupOption) error {
	switch {
	case backup.IsURL(to):
		upload, _ := transferCommands(to)
		return badInput("%s is a URL, and shardctl writes only to a directory or a pipe; use\n  shardctl backup - | %s", to, upload)
	case to == "-" && isTerminal(a.out.file):
		return badInput("a backup is not text, and standard output is a terminal; send it to a file or a pipe")
	}
	return a.jobWithProgress(func(ctx context.Context, admin *client.Admin, report func(client.Progress)) error {
		if to == "-" {
			return a.streamBackup(ctx, admin, report, options)
		}
		b, err := admin.Backup(ctx, to, report, options...)
		if err != nil {
			return err
		}
		return printTaken(a.out, b)
	})
}

// streamBackup writes past the buffer of a.out, to which a reader that leaves early is no failure. For a backup it is one.
func (a *app) streamBackup(ctx context.Context, admin *client.Admin, report func(client.Progress), options []client.BackupOption) error {
	b, err := admin.StreamBackup(ctx, a.out.file, report, options...)
	if err != nil {
		return err
	}
	if a.out.isFile() {
		if err := a.out.file.Sync(); err != nil {
			return fmt.Errorf("cannot sync the backup: %w", err)
		}
	}
	aside := newOutput(os.Stderr)
	aside.json = a.out.json
	if isTerminal(os.Stderr) {
		fmt.Fprint(aside, clearLine)
	}
	_, _ = printTaken(aside, b), aside.Flush() // The backup is whole even if this cannot be said.
	return nil
}

func printTaken(out *output, b client.Backup) error {
	return out.result(backupJSON(b), "ok, backed up "+describeBackup(b))
}

func describeBackup(b client.Backup) string {
	keys := countKeys(b.Keys)
	if b.Previous != "" {
		keys = fmt.Sprintf("the changes to %s (%s deleted)", keys, humanize.Comma(b.Deleted))
	}
	return fmt.Sprintf("%s in %s, %s, %s", keys, english.Plural(b.Shards, "shard", ""), humanize.IBytes(uint64(b.Bytes)), asOf(b))
}

func asOf(b client.Backup) string {
	return fmt.Sprintf("as of revision %d (%s)", b.Revision, b.Taken.Format(time.RFC3339))
}

// backupSource checks the name of a backup that is to be read. Piped is the command that would read it from a pipe.
func (a *app) backupSource(name, piped string) (client.BackupSource, error) {
	switch _, err := os.Stat(name); {
	case name == "":
		return client.BackupSource{}, badInput("the name of a backup is empty")
	case name == "-" && isTerminal(a.in):
		return client.BackupSource{}, badInput("standard input is a terminal; pipe the backup in, or name its file")
	case name == "-":
		return client.BackupSource{Name: "standard input", Stream: a.in}, nil
	case err != nil && backup.IsURL(name):
		_, download := transferCommands(name)
		return client.BackupSource{}, badInput("%s is a URL, and shardctl reads only a directory, a file or a pipe; use\n  %s | %s",
			name, download, piped)
	}
	return client.BackupSource{Name: name}, nil
}

// transferCommands returns the usual commands that copy standard input to a URL, and the URL to standard output.
func transferCommands(url string) (upload, download string) {
	scheme, _, _ := strings.Cut(url, ":")
	word := shellQuote(url)
	switch strings.ToLower(scheme) {
	case "s3":
		return "aws s3 cp - " + word, "aws s3 cp " + word + " -"
	case "gs":
		return "gcloud storage cp - " + word, "gcloud storage cat " + word
	case "http", "https", "ftp", "ftps", "sftp", "file":
		return "curl --fail --upload-file - " + word, "curl --fail " + word
	default:
		return "UPLOAD-COMMAND " + word, "DOWNLOAD-COMMAND " + word
	}
}
