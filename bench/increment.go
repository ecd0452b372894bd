package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/workload"
)

// One key in changedEvery is changed, so that the changes are spread over every shard and every file of the store.
const changedEvery = 100

// backupForm is how shardctl stores a backup.
type backupForm string

const (
	asDirectory backupForm = "directory"
	asStream    backupForm = "stream"
)

var backupForms = []backupForm{asDirectory, asStream}

func (f backupForm) share(of string) metric {
	return metric{fmt.Sprintf("%s, increment's share of the %s", f, of), percent}
}

func incrementTargets() (targets []target) {
	for _, form := range backupForms {
		targets = append(targets, atMost(form.share("time"), 3, absolute), atMost(form.share("size"), 3, absolute))
	}
	return targets
}

// incrementAndBack compares an increment with a full backup in each form. It then restores a chain of both forms into a fresh
// cluster, and reads every key back.
func incrementAndBack(keys int) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		dir, err := os.MkdirTemp("", "shardd-bench-increment")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
		t.shardd().Stop()
		n := &nights{jobs: jobs{trial: t, data: sized(t.scaled(keys))}, dir: dir}
		if err := n.onFreshCluster(ctx, func(c *sharddCluster) error { return n.backUpTwice(ctx, c) }); err != nil {
			return nil, err
		}
		err = n.onFreshCluster(ctx, func(c *sharddCluster) error { return n.restore(ctx, c) })
		return n.figures, err
	}
}

// nights is the backups of one cluster, before and after some changes.
type nights struct {
	jobs
	dir string
}

func (n *nights) path(name string, form backupForm) string {
	return filepath.Join(n.dir, name+"-"+string(form))
}

// backupCost is what a backup took, in seconds and in bytes.
type backupCost struct{ time, size float64 }

func (n *nights) backUpTwice(ctx context.Context, c *sharddCluster) (err error) {
	if err := over(n.data).Fill(ctx, workload.Client{Client: c.db}, nil); err != nil {
		return err
	}
	full := map[backupForm]backupCost{}
	for _, form := range backupForms {
		full[form], err = n.backUp(ctx, c, form, n.path("full", form))
		if err != nil {
			return err
		}
	}
	if err := over(n.data).Rewrite(ctx, c.native(), changedEvery); err != nil {
		return err
	}
	for _, form := range backupForms {
		increment, err := n.backUp(ctx, c, form, n.path("increment", form), "--since", n.path("full", asStream))
		if err != nil {
			return err
		}
		n.figures = append(n.figures,
			figure{metric{string(form) + ", full", seconds}, full[form].time},
			figure{metric{string(form) + ", increment", seconds}, increment.time},
			figure{form.share("time"), 100 * increment.time / full[form].time},
			figure{form.share("size"), 100 * increment.size / full[form].size})
	}
	return nil
}

// backUp times shardctl from its start to its exit, and measures all that it wrote.
func (n *nights) backUp(ctx context.Context, c *sharddCluster, form backupForm, path string, flags ...string) (cost backupCost, err error) {
	run := invocation{args: append([]string{"backup", path}, flags...)}
	files := filepath.Join(path, "*")
	if form == asStream {
		file, err := os.Create(path)
		if err != nil {
			return cost, err
		}
		defer file.Close()
		run.args[1], run.stdout, files = "-", file, path
	}
	cost.time, err = timed(ctx, func(ctx context.Context) error {
		_, err := n.shardctl(ctx, c, run)
		return err
	})
	written, globErr := filepath.Glob(files)
	for _, name := range written {
		info, err := os.Stat(name)
		if err != nil {
			return cost, err
		}
		cost.size += float64(info.Size())
	}
	return cost, errors.Join(err, globErr)
}

func (n *nights) restore(ctx context.Context, c *sharddCluster) error {
	full, increment := n.path("full", asStream), n.path("increment", asDirectory)
	chain, err := client.VerifyChain(ctx, []client.BackupSource{{Name: full}, {Name: increment}}, nil)
	if err != nil {
		return err
	}
	if changed := (n.data.Keys + changedEvery - 1) / changedEvery; chain[1].Keys != int64(changed) {
		return fmt.Errorf("the increment holds %d keys, and %d were changed", chain[1].Keys, changed)
	}
	var peak float64
	took, err := timed(ctx, func(ctx context.Context) (err error) {
		peak, err = n.shardctl(ctx, c, invocation{args: []string{"restore", full, increment}})
		return err
	})
	n.figures = append(n.figures, figure{metric{"restore of the chain", perSecond}, float64(n.data.Keys) / took},
		figure{metric{"restore, peak memory of shardctl", bytes}, peak})
	return err
}
