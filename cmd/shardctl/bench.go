package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/workload"
)

// benchJSON is the result of bench.
type benchJSON struct {
	Workload     workload.Kind `json:"workload"`
	Callers      int           `json:"callers"`
	Calls        int64         `json:"calls"`
	Seconds      float64       `json:"seconds"`
	Rate         float64       `json:"rate"`
	Median       int64         `json:"median_us"`
	P99          int64         `json:"p99_us"`
	LongestPause int64         `json:"longest_pause_us"`
	Errors       int64         `json:"errors"`
}

func benchCommand(a *app) *cobra.Command {
	w := workload.Workload{Data: workload.Standard()}
	cmd := &cobra.Command{
		Use:   "bench [WORKLOAD]",
		Short: "Measure the cluster's speed",
		Long: `Measure the cluster's speed with one of these workloads:

  put       puts (the default)
  get       gets
  mixed     half puts, half gets
  scan      scans of 100 rows
  transfer  transactions that move an amount between two keys, whose total is checked afterwards
  ycsb-a    50% gets, 50% puts
  ycsb-b    95% gets, 5% puts
  ycsb-c    gets
  ycsb-d    95% gets, mostly of the latest keys, 5% inserts
  ycsb-e    95% scans of 1 to 100 rows, 5% inserts
  ycsb-f    50% gets, 50% a get and then a put of the same key

Each caller keeps one call in flight, and checks what it reads. Keys are drawn uniformly, and for YCSB by Zipf's law.
It works under a prefix that holds no keys yet, touches nothing else, and deletes its keys at the end.`,
		Example: `  shardctl bench
  shardctl bench get --callers 1 --duration 5s
  shardctl bench ycsb-a --value-size 1000
  shardctl bench put --distribution sequential --value-size 4096 --keys 10000 --json`,
		Args: cli.Operands(0, 1),
		RunE: a.reading(func(args []string) error {
			w.Kind = workload.Put
			w.Timeout = a.timeout
			if len(args) > 0 {
				w.Kind = workload.Kind(args[0])
			}
			prefix, err := a.out.parse("--prefix", w.Data.Prefix)
			if err != nil {
				return err
			}
			w.Data.Prefix = cmp.Or(prefix, "bench-"+strings.ToLower(rand.Text()[:8])+"/")
			if err := w.Validate(); err != nil {
				return failure{err, exitBadInput}
			}
			return a.job(func(ctx context.Context, db *client.Client) error { return a.bench(ctx, db, w) })
		}),
	}
	cmd.ValidArgs = mapped(workload.Kinds, func(kind workload.Kind) string { return string(kind) })
	flags := cmd.Flags()
	flags.StringVar((*string)(&w.Distribution), "distribution", "",
		"`how` keys are drawn: uniform, zipfian, latest or sequential (default the workload's own)")
	flags.IntVar(&w.Callers, "callers", 256, "calls in flight at once")
	flags.DurationVar(&w.Duration, "duration", 10*time.Second, "how long to measure")
	flags.IntVar(&w.Data.Keys, "keys", w.Data.Keys, "how many keys to spread the calls over")
	flags.IntVar(&w.Data.ValueBytes, "value-size", w.Data.ValueBytes, "`bytes` in each value")
	flags.StringVar(&w.Data.Prefix, "prefix", "",
		"keys are this `text` and eight digits, so you can split them first (default random)")
	return cmd
}

// bench runs a workload, and then deletes its keys, even if it was interrupted.
func (a *app) bench(ctx context.Context, db *client.Client, w workload.Workload) error {
	if err := a.checkUnused(ctx, db, w.Data.Prefix); err != nil {
		return err
	}
	shown := startProgress("starting")
	defer shown.finish()
	store := workload.Client{Client: db}
	err := a.measure(ctx, store, &w, shown)

	w.Progress = showCalls(shown, "deleting its keys")
	if clearErr := w.Clear(context.WithoutCancel(ctx), store); clearErr != nil {
		left := fmt.Errorf("the benchmark's keys may be left under %s: %w", a.out.show(w.Data.Prefix), clearErr)
		return failure{errors.Join(err, left), exitMaybeChanged}
	}
	if errors.Is(err, context.Canceled) { // What became of its last calls no longer matters.
		err = errors.New("the benchmark was interrupted")
	}
	return withCode(exitUnchanged, err)
}

// checkUnused refuses a prefix that holds keys, since the benchmark would overwrite and delete them.
func (a *app) checkUnused(ctx context.Context, db *client.Client, prefix string) error {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	for kv, err := range db.Scan(ctx, client.Prefix(prefix), client.KeysOnly(), client.Limit(1)) {
		if err != nil {
			return err
		}
		return badInput("--prefix %s holds keys, such as %s: choose one that holds none", a.out.show(prefix), a.out.show(kv.Key))
	}
	return nil
}

// measure loads the keys that the workload reads, and then runs it.
func (a *app) measure(ctx context.Context, store workload.Store, w *workload.Workload, shown *progress) error {
	if w.Kind.Reads() {
		w.Progress = showCalls(shown, "loading")
		if err := w.Load(ctx, store); err != nil {
			return fmt.Errorf("cannot load the keys to read: %w", err)
		}
	}
	w.Progress = showCalls(shown, fmt.Sprintf("measuring for %v", w.Duration))
	return w.Audited(ctx, store, func() error { return a.runWorkload(ctx, store, w) })
}

// runWorkload runs the timed part, and prints the result. It adds the keys that were inserted to the workload's dataset,
// so that they are deleted too.
func (a *app) runWorkload(ctx context.Context, store workload.Store, w *workload.Workload) error {
	result := w.Run(ctx, store)
	w.Data.Keys += result.Inserted
	if ctx.Err() != nil {
		return ctx.Err()
	}
	err := printBench(a.out, *w, result)
	if result.Errors > 0 {
		return fmt.Errorf("%d calls failed, the first with: %w", result.Errors, result.FirstError)
	}
	return err
}

// showCalls returns a callback that shows how many calls a phase of the benchmark has made.
func showCalls(shown *progress, phase string) func(calls int64) {
	return func(calls int64) { shown.set(fmt.Sprintf("%s: %s calls", phase, humanize.Comma(calls))) }
}

func printBench(out *output, w workload.Workload, r workload.Result) error {
	if out.json {
		return out.encoder.Encode(benchJSON{
			Workload: w.Kind, Callers: w.Callers, Calls: r.Calls, Seconds: r.Elapsed.Seconds(), Rate: r.Rate(), Errors: r.Errors,
			Median: r.Median.Microseconds(), P99: r.P99.Microseconds(), LongestPause: r.LongestPause.Microseconds(),
		})
	}
	return out.table([]string{"WORKLOAD", "CALLERS", "CALLS/S", "MEDIAN", "P99", "LONGEST", "ERRORS"}, [][]string{{
		string(w.Kind), strconv.Itoa(w.Callers), humanize.Comma(int64(r.Rate())),
		r.Median.String(), r.P99.String(), r.LongestPause.Round(time.Microsecond).String(), humanize.Comma(r.Errors),
	}})
}
