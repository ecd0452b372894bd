// Package chaos runs real shardd processes through faults and operators' mistakes, and holds what their callers were told
// to the simulator's checks.
//
// A run is a series of epochs on one cluster. Each has keys of its own, a storm, a calm in which everything must
// come to rest, and a check of its history. So memory and checking do not grow with the length of the run.
package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/test/mocknet"
	"github.com/shardd/shardd/internal/test/processes"
)

const (
	nodeCount   = 4
	clientCount = 3
	stormLength = 20 * time.Second
	// stuckAfter is how long anything may take. It is there to end a hang, and measures nothing.
	stuckAfter = 2 * time.Minute
)

// Config describes a run.
type Config struct {
	// Program is the path of a shardd that asks Names, as this process must too.
	Program string
	Names   *mocknet.NameServer
	// Seed draws the faults and the calls. Their timing is the machine's, so a run cannot be replayed exactly.
	Seed     uint64
	Duration time.Duration
	Logf     func(format string, args ...any)
	// EtcdLoad, unless nil, makes the cluster an etcd cluster, and gives each epoch's load in place of the usual one.
	EtcdLoad func(Stage) (Load, error)
}

// run is what lasts from epoch to epoch.
type run struct {
	Config
	random   *rand.Rand
	cluster  *processes.Cluster
	db       *client.Client
	clients  []*kv.Conn
	nemesis  *nemesis
	canaries canaries
}

// Run returns the first thing that goes wrong. It then leaves the nodes' logs and directories, and the epoch's history.
func Run(ctx context.Context, cfg Config) error {
	cluster, err := processes.StartNamed(cfg.Names, cfg.Program, nodeCount, "--memory", "256MiB")
	if err != nil {
		return err
	}
	cluster.Etcd = cfg.EtcdLoad != nil
	r := &run{Config: cfg, random: rand.New(rand.NewPCG(cfg.Seed, 0)), cluster: cluster}
	cfg.Logf("seed %d, for %v, in %s", cfg.Seed, cfg.Duration, cluster.Dir())
	err = r.runEpochs(ctx)
	r.hangUp()
	if err != nil {
		cluster.Stop()
		return fmt.Errorf("seed %d: %w\nthe logs, the data and the history are in %s", cfg.Seed, err, cluster.Dir())
	}
	cluster.Close()
	return nil
}

func (r *run) runEpochs(ctx context.Context) error {
	if err := withTimeout(ctx, r.found); err != nil {
		return err
	}
	began := time.Now()
	for number := 1; number == 1 || time.Since(began) < r.Duration; number++ {
		e, err := r.newEpoch(number)
		if err != nil {
			return err
		}
		if err := e.weather(ctx, min(stormLength, r.Duration)); err != nil {
			saved := os.WriteFile(filepath.Join(r.cluster.Dir(), "history.txt"), []byte(e.load.String()), 0o600)
			return errors.Join(fmt.Errorf("epoch %d: %w", number, err), saved)
		}
		r.Logf("%v: epoch %d is sound: %s; %d reshapings", time.Since(began).Round(time.Second), number, e.load.Summary(), e.reshapings.Load())
	}
	r.Logf("faults: %v", r.nemesis.struck)
	return nil
}

// found makes a cluster whose shards split by size within a run, and which repairs during the longer faults.
func (r *run) found(ctx context.Context) (err error) {
	r.db, err = r.cluster.Init(ctx)
	if err != nil {
		return err
	}
	r.nemesis = &nemesis{cluster: r.cluster, db: r.db, admin: r.db.Admin(), random: r.fork(), logf: r.Logf, struck: map[string]int{}}
	for range clientCount {
		c, err := kv.Dial(ctx, r.cluster.Endpoints(), "")
		if err != nil {
			return err
		}
		r.clients = append(r.clients, c)
	}
	return errors.Join(r.db.Admin().Set(ctx, "shard-size", "1MiB"), r.db.Admin().Set(ctx, "repair-after", "2s"))
}

func (r *run) hangUp() {
	for _, c := range r.clients {
		c.Close()
	}
	if r.db != nil {
		r.db.Close()
	}
}

// fork gives a goroutine randomness of its own.
func (r *run) fork() *rand.Rand { return rand.New(rand.NewPCG(r.random.Uint64(), r.random.Uint64())) }

func withTimeout(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, stuckAfter)
	defer cancel()
	return step(ctx)
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func upTo(random *rand.Rand, most time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(most)))
}
