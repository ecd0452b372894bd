package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/shardd/shardd/internal/workload"
)

func againstPuts(job string) metric { return metric{job + " against puts", factor} }

func backupTargets() (targets []target) {
	for _, job := range []string{"backup", "restore", "import"} {
		targets = append(targets, atLeast(againstPuts(job), 2, absolute))
	}
	return targets
}

// backUpAndBack gives each step that writes a fresh cluster, with no other running, and reads every key back after it.
func backUpAndBack(keys int) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		dir, err := os.MkdirTemp("", "shardd-bench-backup")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir)
		puts := t.drive(ctx, t.standard(workload.Put, 1024), t.cluster.native())
		if err := failure(puts); err != nil {
			return nil, err
		}
		t.shardd().Stop()
		j := &jobs{trial: t, data: sized(t.scaled(keys)), putRate: puts.Rate(), figures: []figure{{metric{"puts", perSecond}, puts.Rate()}}}
		backup, export := filepath.Join(dir, "backup"), filepath.Join(dir, "export.jsonl")
		for _, step := range []func(*sharddCluster) error{
			func(c *sharddCluster) error { return j.source(ctx, c, backup, export) },
			func(c *sharddCluster) error { return j.time(ctx, c, "restore", backup) },
			func(c *sharddCluster) error { return j.time(ctx, c, "import", export) },
		} {
			if err := j.onFreshCluster(ctx, step); err != nil {
				return nil, err
			}
		}
		return j.figures, nil
	}
}

// jobs is the long runs of shardctl over one dataset.
type jobs struct {
	trial
	data    workload.Dataset
	putRate float64
	figures []figure
}

func (j *jobs) onFreshCluster(ctx context.Context, step func(*sharddCluster) error) error {
	c, err := start(ctx, shardd, j.programs, setup{})
	if err != nil {
		return err
	}
	defer c.close()
	if err := step(c.(*sharddCluster)); err != nil {
		return fmt.Errorf("%w\n%s", err, c.logs())
	}
	return j.data.Verify(ctx, c.native(), 1)
}

func (j *jobs) source(ctx context.Context, c *sharddCluster, backup, export string) error {
	if err := over(j.data).Fill(ctx, workload.Client{Client: c.db}, nil); err != nil {
		return err
	}
	if err := j.time(ctx, c, "backup", backup); err != nil {
		return err
	}
	file, err := os.Create(export)
	if err != nil {
		return err
	}
	_, err = j.shardctl(ctx, c, invocation{args: []string{"scan", "--json"}, stdout: file})
	return errors.Join(err, file.Sync(), file.Close())
}

func (j *jobs) time(ctx context.Context, c *sharddCluster, job, path string) error {
	t := j.trial
	t.cluster = c
	if t.profiles != "" {
		t.profiles += "-" + job
	}
	defer t.profile(ctx)()
	var peak float64
	took, err := timed(ctx, func(ctx context.Context) (err error) {
		peak, err = j.shardctl(ctx, c, invocation{args: []string{job, path}})
		return err
	})
	rate := float64(j.data.Keys) / took
	j.figures = append(j.figures, figure{metric{job, perSecond}, rate}, figure{againstPuts(job), rate / j.putRate},
		figure{metric{job + ", peak memory of shardctl", bytes}, peak})
	return err
}
