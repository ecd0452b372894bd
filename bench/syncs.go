package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/internal/workload"
)

// syncDelay is added to each sync in the row that slows them.
const syncDelay = 20 * time.Millisecond

var (
	unsyncedPuts = metric{"puts with syncs on under two nodes", count}
	fastestPut   = metric{"fastest put", seconds}
)

// syncLine is a sync of a log that succeeded, with when it began and how long it took.
var syncLine = regexp.MustCompile(`(?m)^(\d+\.\d+) f(?:data)?sync\(\d+<.*\.log>\) += 0 <(\d+\.\d+)>$`)

// span is a stretch of the wall clock, which is the one that strace reads.
type span struct{ began, ended time.Time }

func (s span) length() time.Duration { return s.ended.Sub(s.began) }

func (s span) holds(inner span) bool {
	return !inner.began.Before(s.began) && !inner.ended.After(s.ended)
}

// syncs watches the nodes from outside. With one caller, a majority must each begin and finish a sync while a put is in flight.
func syncs(ctx context.Context, t trial) ([]figure, error) {
	c := t.shardd()
	var tracers []*processes.Process
	for _, node := range c.Nodes {
		tracer, err := traceSyncs(ctx, node)
		if err != nil {
			return nil, err
		}
		defer tracer.Kill()
		tracers = append(tracers, tracer)
	}
	puts := &timedPuts{Store: c.native()}
	if err := failure(t.drive(ctx, t.standard(workload.Put, 1), puts)); err != nil {
		return nil, err
	}
	figures := []figure{{metric{"puts", count}, float64(len(puts.spans))}}
	var nodes [][]span
	for i, node := range c.Nodes {
		tracers[i].Terminate()
		synced, err := readSyncs(node)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, synced)
		figures = append(figures, figure{metric{fmt.Sprint("syncs on node ", i+1), count}, float64(len(synced))})
	}
	return append(figures, figure{unsyncedPuts, float64(withoutMajority(puts.spans, nodes))}), nil
}

// slowSyncs delays the syncs of all nodes but one. However many puts share a sync, none can then be quicker than that delay.
func slowSyncs(ctx context.Context, t trial) ([]figure, error) {
	c := t.shardd()
	for _, node := range c.Nodes[1:] {
		tracer, err := traceSyncs(ctx, node, "-e", fmt.Sprint("inject=fsync,fdatasync:delay_enter=", syncDelay.Microseconds()))
		if err != nil {
			return nil, err
		}
		defer tracer.Terminate()
	}
	puts := &timedPuts{Store: c.native()}
	if err := failure(t.drive(ctx, t.standard(workload.Put, 1024), puts)); err != nil {
		return nil, err
	}
	fastest := slices.MinFunc(puts.spans, func(a, b span) int { return cmp.Compare(a.length(), b.length()) })
	return []figure{{metric{"puts", count}, float64(len(puts.spans))}, {fastestPut, fastest.length().Seconds()}}, nil
}

func withoutMajority(puts []span, nodes [][]span) (lacking int) {
	for _, put := range puts {
		copies := 0
		for _, synced := range nodes {
			if slices.ContainsFunc(synced, put.holds) {
				copies++
			}
		}
		if copies <= len(nodes)/2 {
			lacking++
		}
	}
	return lacking
}

// timedPuts notes when each put was in flight.
type timedPuts struct {
	workload.Store
	mu    sync.Mutex
	spans []span
}

func (p *timedPuts) Put(ctx context.Context, key string, value []byte) error {
	began := time.Now()
	err := p.Store.Put(ctx, key, value)
	flight := span{began, time.Now()}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spans = append(p.spans, flight)
	return err
}

// tracePrefix begins the names of a node's traces. Each thread has its own, so that no line is broken by another.
func tracePrefix(node *processes.Node) string { return node.Data + "-syncs" }

func traceSyncs(ctx context.Context, node *processes.Node, options ...string) (*processes.Process, error) {
	options = append(options, "-ff", "-ttt", "-T", "-y", "-e", "trace=fsync,fdatasync", "-o", tracePrefix(node), "-p", strconv.Itoa(node.PID()))
	tracer, err := processes.StartProcess(node.Data+"-strace.log", "strace", options...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err = processes.Await(ctx, func() error {
		if log := tracer.Log(); !strings.Contains(log, " attached") {
			return fmt.Errorf("strace has not attached, for which it may need root: %s", log)
		}
		return nil
	})
	if err != nil {
		tracer.Kill()
	}
	return tracer, err
}

func readSyncs(node *processes.Node) (synced []span, err error) {
	paths, err := filepath.Glob(tracePrefix(node) + ".*")
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		trace, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		for _, match := range syncLine.FindAllStringSubmatch(string(trace), -1) {
			sinceEpoch, beganErr := time.ParseDuration(match[1] + "s")
			took, tookErr := time.ParseDuration(match[2] + "s")
			if err := errors.Join(beganErr, tookErr); err != nil {
				return nil, err
			}
			began := time.Unix(0, int64(sinceEpoch))
			synced = append(synced, span{began, began.Add(took)})
		}
	}
	return synced, nil
}
