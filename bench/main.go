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
	// scale multiplies the keys, shards or watchers of each row.
	scale float64
	// balance leaves shardd's balance setting on in the rows that lay their shards out.
	balance bool
	// profiles, unless empty, is the directory for CPU profiles.
	profiles string
	// chart, unless empty, is the file for a picture of the ratios.
	chart string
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
	err = errors.Join(err, measured.print(os.Stdout, opts.rows))
	if opts.chart != "" {
		err = errors.Join(err, measured.saveChart(opts.chart, opts.rows))
	}
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func parseOptions() (options, error) {
	opts := options{systems: []system{shardd, etcd}}
	self, err := os.Executable()
	if err != nil {
		return opts, err
	}
	rows := flag.String("rows", groups[0].name, "the rows and groups to measure, with commas between")
	only := flag.String("system", "", "measure only shardd or only etcd")
	flag.IntVar(&opts.rounds, "rounds", 3, "how often to measure each row")
	flag.DurationVar(&opts.duration, "duration", 0, "how long to measure each row (default the row's own time)")
	flag.Float64Var(&opts.scale, "scale", 1, "multiply the keys, or a row's idle shards or watchers, by this `factor`: 10 gives 2 million keys")
	flag.BoolVar(&opts.balance, "balance", false, "turn shardd's balance setting on again once a row's shards are laid out")
	flag.StringVar(&opts.profiles, "profile", "", "save CPU profiles of the client and of each shardd node in this `directory`")
	flag.StringVar(&opts.chart, "chart", "", "draw the ratios to etcd against their targets in this SVG `file`")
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
	case opts.chart != "" && *only != "":
		return opts, errors.New("-chart needs both systems: leave -system out")
	case slices.Contains(opts.systems, system(*only)):
		opts.systems = []system{system(*only)}
	case *only != "":
		return opts, fmt.Errorf("-system is %q: choose shardd or etcd", *only)
	}
	opts.rows, err = chooseRows(*rows)
	return opts, err
}

func usage() {
	log.Print("Usage: make bench ARGS='-rows put,get -rounds 1 -duration 5s -system shardd'\n\n")
	flag.PrintDefaults()
	for _, g := range groups {
		log.Printf("\nGroup %s, %s:", g.name, g.about)
		for _, r := range g.rows {
			note := ""
			if r.once {
				note = " (one round)"
			}
			log.Printf("  %-18s %-5v %s%s", r.name, r.duration, r.title, note)
		}
	}
}
