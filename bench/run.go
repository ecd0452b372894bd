package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/internal/workload"
)

// system is a store under comparison, by the name of its program.
type system string

const (
	shardd system = "shardd"
	etcd   system = "etcd"
)

const (
	nodeCount = 3
	// startLimit bounds starting a cluster and laying out its shards.
	startLimit = 2 * time.Minute
	// waitLimit bounds each wait whose time is a figure. It is far above any target, so that a miss is still measured.
	waitLimit = 10 * time.Minute
)

// cluster is one system's running processes, with clients for them.
type cluster interface {
	// native is the system's own Go client, set up for speed.
	native() workload.Store
	// resilient is that client, set up to ride out the loss of a node.
	resilient() workload.Store
	// plain is the system's generated gRPC stub, connected to one node.
	plain() stub
	// another is a new client like native, with connections of its own.
	another(context.Context) (workload.Store, io.Closer, error)
	// watch calls established once it will see every later put to the dataset, and then visit for each, until ctx ends.
	watch(ctx context.Context, data workload.Dataset, established func(), visit func(key string, value []byte)) error
	// leader finds a process that leads some of the keys.
	leader(context.Context) (*processes.Process, error)
	// profilers lists the HTTP addresses to ask for CPU profiles.
	profilers() []string
	logs() string
	close()
}

// stub has the calls that both systems' gRPC services offer.
type stub interface {
	workload.Store
	workload.Transactor
	Delete(ctx context.Context, key string) error
}

func start(ctx context.Context, sys system, programs string, s setup) (cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	program := filepath.Join(programs, string(sys))
	if sys == etcd {
		return startEtcd(ctx, program, s)
	}
	return startShardd(ctx, program, s)
}

// run goes on after a row fails, so that one failure does not cost the whole table.
func run(ctx context.Context, opts options) (results, error) {
	measured, failures := newResults(), 0
	for round := 1; round <= opts.rounds; round++ {
		for _, rows := range bySetup(opts.rows) {
			for _, sys := range opts.systems {
				err := runRows(ctx, opts, round, sys, rows, measured)
				if ctx.Err() != nil {
					return measured, errors.New("interrupted")
				}
				if err != nil {
					log.Printf("round %d, %s failed: %v", round, sys, err)
					failures++
				}
			}
		}
	}
	if failures > 0 {
		return measured, fmt.Errorf("%d clusters failed, as shown above the table", failures)
	}
	return measured, nil
}

// bySetup groups neighbouring rows that share a cluster.
func bySetup(rows []*row) (groups [][]*row) {
	for i, r := range rows {
		if i == 0 || r.setup != rows[i-1].setup {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], r)
	}
	return groups
}

// runRows measures rows that share a setup, on one fresh cluster.
func runRows(ctx context.Context, opts options, round int, sys system, rows []*row, measured results) error {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r *row) bool { return r.sharddOnly && sys != shardd || r.once && round > 1 })
	if len(rows) == 0 {
		return nil
	}
	s := *rows[0].setup
	s.data = s.dataset(opts.scale)
	s.balance = opts.balance
	c, err := start(ctx, sys, opts.programs, s)
	if err != nil {
		return err
	}
	defer c.close()
	if s.loaded {
		if err := over(s.data).Load(ctx, c.native()); err != nil {
			return fmt.Errorf("load: %w\n%s", err, c.logs())
		}
	}
	for _, r := range rows {
		figures, err := r.measure(ctx, newTrial(opts, c, r, fmt.Sprintf("%s-%s-%d", r.name, sys, round)))
		err = errors.Join(err, ctx.Err())
		if err != nil {
			return fmt.Errorf("%s: %w\n%s", r.name, err, c.logs())
		}
		measured.add(r, sys, figures)
		log.Printf("round %d  %-18s  %-6s  %s", round, r.name, sys, describe(figures))
	}
	return nil
}

func describe(figures []figure) string {
	var parts []string
	for _, f := range figures {
		parts = append(parts, f.name+" "+f.String())
	}
	return strings.Join(parts, "; ")
}
