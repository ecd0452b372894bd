package main

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/shardd/shardd/internal/test/processes"
)

const memorySampling = 20 * time.Millisecond

// invocation is one run of shardctl.
type invocation struct {
	args   []string
	stdin  string
	stdout io.Writer
}

// shardctl samples the child's memory, since the peak that the system keeps for it starts at its parent's.
func (t trial) shardctl(ctx context.Context, c *sharddCluster, in invocation) (peakBytes float64, err error) {
	var stderr strings.Builder
	args := append([]string{"--endpoints", strings.Join(c.Endpoints(), ",")}, in.args...)
	cmd := exec.CommandContext(ctx, filepath.Join(t.programs, "shardctl"), args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = strings.NewReader(in.stdin), in.stdout, &stderr, processes.Environ()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for child := (&process.Process{Pid: int32(cmd.Process.Pid)}); ; {
		select {
		case err := <-exited:
			if err != nil {
				return 0, fmt.Errorf("shardctl %s: %w: %s", in.args[0], err, &stderr)
			}
			return peakBytes, nil
		case <-time.After(memorySampling):
			if memory, err := child.MemoryInfoWithContext(ctx); err == nil {
				peakBytes = max(peakBytes, float64(memory.RSS))
			}
		}
	}
}

func commandTime(name string) metric { return metric{name, seconds} }

// command is an invocation with its name in the table.
type command struct {
	name string
	invocation
}

func typed(name string, operands ...string) command {
	return command{name, invocation{args: append(strings.Fields(name), operands...)}}
}

// commands gives the median time of each command that ends by itself. Restore and import need empty clusters, and are in the row backup.
// The quick ones go first, so that the others' compactions do not slow them.
func commands(ctx context.Context, t trial) (figures []figure, err error) {
	c := t.shardd()
	shard, err := c.locate(ctx, t.data.Key(0))
	if err != nil {
		return nil, err
	}
	follower, outsider := c.Roles(shard)
	id, middle, backup := fmt.Sprint(shard.ID), t.data.Key(t.data.Keys/2), filepath.Join(c.Dir(), "backup")
	txn := typed("txn")
	txn.stdin = `{"if":[{"key":"absent","revision":0}],"then":[{"put":"a","value":"1"},{"get":"a"}]}`
	quick := []command{
		typed("version"), typed("get", middle), typed("put", "key", "value", "--ttl", "1h"), typed("renew", "key"), typed("del", "key"),
		typed("add", "counter", "1"), txn, typed("lock", "lock", "--", "true"), typed("revision"), typed("scan --limit 100"),
		typed("init"), typed("status"), typed("nodes"), typed("shards"), typed("locate", middle),
		typed("config get"), typed("config set", "balance", "off"),
		typed("grant", "bench", "read"), typed("grants"), typed("revoke", "bench"), typed("recover"),
	}
	slow := []command{
		typed("scan"), typed("scan --count"), typed("check"), typed("backup", backup), typed("restore --verify", backup),
		typed("certs create", filepath.Join(c.Dir(), "certs")), typed("split", middle), typed("merge", middle),
		typed("transfer", id, "--to", follower.ID.String()),
		typed("move", id, "--from", shard.Leader.String(), "--to", outsider.ID.String()),
		typed("compact"), typed("decommission", shard.Leader.String()), typed("del --prefix", t.data.Prefix),
	}
	figures, err = t.timeEach(ctx, quick, t.duration)
	if err != nil {
		return nil, err
	}
	once, err := t.timeEach(ctx, slow, 0)
	return append(figures, once...), err
}

// timeEach goes through the commands in order, once and then again until the time is up.
func (t trial) timeEach(ctx context.Context, list []command, d time.Duration) (medians []figure, err error) {
	times := make([][]float64, len(list))
	for began := time.Now(); len(times[0]) == 0 || time.Since(began) < d; {
		for i, cmd := range list {
			took, err := timed(ctx, func(ctx context.Context) error {
				_, err := t.shardctl(ctx, t.shardd(), cmd.invocation)
				return err
			})
			times[i] = append(times[i], took)
			if err != nil {
				return nil, err
			}
		}
	}
	for i, cmd := range list {
		medians = append(medians, figure{commandTime(cmd.name), medianOf(times[i])})
	}
	return medians, nil
}
