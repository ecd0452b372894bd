// Command bench measures three shardd processes beside three etcd processes, and prints one table. Run it with
// make bench. It is a module of its own, so that users of shardd never download etcd.
//
// Both systems run on loopback with their default settings, syncing included, and are driven by package workload
// through their own Go clients. etcd's client talks to its leader, which is its best case. The two take turns, and each
// figure is the median of the rounds. Once shardd's leaders are spread its balance setting is turned off, so that the
// number of shards holds, except in the rows that are about what it does by itself.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// options is the command line.
type options struct {
	rows    []*row
	systems []system
	rounds  int
	// duration, unless 0, replaces each row's own.
	duration time.Duration
	// scale multiplies the keys, shards or watchers of the rows that make their own.
	scale float64
	// profiles, unless empty, is the directory for CPU profiles.
	profiles string
	// programs is the directory that holds shardd, shardctl and etcd.
	programs string
}

func main() {
	log.SetFlags(0)
	opts, err := parseOptions()
	if err != nil {
		log.Print("bench: ", err)
		os.Exit(2)
	}
	signal.Ignore(syscall.SIGPIPE) // dying of a closed pipe would leave the clusters' directories behind
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	measured, err := run(ctx, opts)
	stop()
	if err = errors.Join(err, measured.print(os.Stdout, opts.rows)); err != nil {
		log.Fatal("bench: ", err)
	}
}

func parseOptions() (options, error) {
	opts := options{systems: []system{shardd, etcd}}
	self, err := os.Executable()
	if err != nil {
		return opts, err
	}
	rows := flag.String("rows", "", "the rows to measure, with commas between (default all that are not optional)")
	only := flag.String("system", "", "measure only shardd or only etcd")
	flag.IntVar(&opts.rounds, "rounds", 3, "how often to measure each row")
	flag.DurationVar(&opts.duration, "duration", 0, "how long to measure each row (default the row's own time)")
	flag.Float64Var(&opts.scale, "scale", 1, "multiply the keys, shards or watchers of the optional rows by this `factor`")
	flag.StringVar(&opts.profiles, "profile", "", "save CPU profiles of the client and of each shardd node in this `directory`")
	flag.StringVar(&opts.programs, "bin", filepath.Dir(self), "the `directory` that holds shardd, shardctl and etcd")
	flag.Usage = usage
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return opts, fmt.Errorf("unexpected argument %q: choose rows with -rows", flag.Arg(0))
	case opts.rounds < 1 || opts.duration < 0:
		return opts, errors.New("-rounds and -duration must be above zero")
	case !(opts.scale >= 0.01 && opts.scale <= 10):
		return opts, errors.New("-scale must be from 0.01 to 10")
	case slices.Contains(opts.systems, system(*only)):
		opts.systems = []system{system(*only)}
	case *only != "":
		return opts, fmt.Errorf("-system is %q: choose shardd or etcd", *only)
	}
	opts.rows, err = chooseRows(*rows)
	return opts, err
}

// chooseRows keeps the table's order, on which the sharing of clusters depends.
func chooseRows(list string) ([]*row, error) {
	if list == "" {
		return slices.DeleteFunc(slices.Clone(allRows), func(r *row) bool { return r.optional }), nil
	}
	names := strings.Split(list, ",")
	for _, name := range names {
		if !slices.ContainsFunc(allRows, func(r *row) bool { return r.name == name }) {
			return nil, fmt.Errorf("there is no row %q: -help lists them", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(allRows), func(r *row) bool { return !slices.Contains(names, r.name) }), nil
}

func usage() {
	log.Print("Usage: make bench ARGS='-rows put,get -rounds 1 -duration 5s -system shardd'\n\n")
	flag.PrintDefaults()
	log.Print("\nRows:")
	for _, r := range allRows {
		note := ""
		if r.optional {
			note = " (optional)"
		}
		log.Printf("  %-16s %-5v %s%s", r.name, r.duration, r.title, note)
	}
}
