package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/flow"
)

const (
	redrawInterval = 200 * time.Millisecond
	// longWait is how long a job must have run before the reason for a wait is worth a line in a log.
	longWait  = 3 * time.Second
	clearLine = "\r\x1b[K"
)

// progress is one line on standard error that a long job keeps up to date. Off a terminal it draws nothing, and logs
// only the reasons for long waits.
type progress struct {
	start time.Time
	// stop ends the goroutine that draws or logs, and drawing waits for that.
	stop    context.CancelFunc
	drawing sync.WaitGroup
	current atomic.Pointer[progressText]
}

// progressText is what a job is doing. The reason, unless it is empty, is why the job waits.
type progressText struct{ text, reason string }

// startProgress begins to show a job's progress. The caller must call finish.
func startProgress(text string) *progress {
	ctx, stop := context.WithCancel(context.Background())
	p := &progress{start: time.Now(), stop: stop}
	p.set(text)
	show := p.log
	if isTerminal(os.Stderr) {
		show = p.draw
	}
	p.drawing.Go(func() { show(ctx) })
	return p
}

// set shows what the job is doing now.
func (p *progress) set(text string) { p.current.Store(&progressText{text: text}) }

// waiting shows why the job cannot go on.
func (p *progress) waiting(reason string) {
	p.current.Store(&progressText{"waiting: " + reason, reason})
}

// finish removes the line.
func (p *progress) finish() {
	p.stop()
	p.drawing.Wait()
}

// log writes each reason for a long wait once. A wait may last for ever, and a script's log should say why.
func (p *progress) log(ctx context.Context) {
	for logged := ""; flow.Sleep(ctx, redrawInterval); {
		if reason := p.current.Load().reason; reason != "" && reason != logged && time.Since(p.start) > longWait {
			logged = reason
			fmt.Fprintln(os.Stderr, "shardctl: waiting:", forPeople(reason))
		}
	}
}

// draw redraws the line until ctx ends, and then clears it.
func (p *progress) draw(ctx context.Context) {
	drawn := false
	for flow.Sleep(ctx, redrawInterval) {
		fmt.Fprint(os.Stderr, clearLine, p.line())
		drawn = true
	}
	if drawn { // Otherwise the line may be another program's.
		fmt.Fprint(os.Stderr, clearLine)
	}
}

// line returns the text to draw. It is cut to the terminal's width, since a line that wraps cannot be drawn over.
func (p *progress) line() string {
	text := strings.Join(strings.Fields(forPeople(p.current.Load().text)), " ")
	line := []rune(fmt.Sprintf("[%v] %s", time.Since(p.start).Truncate(time.Second), text))
	if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 1 {
		line = line[:min(len(line), width-1)]
	}
	return string(line)
}

func describeProgress(p client.Progress) string {
	if p.Total > 0 {
		return fmt.Sprintf("%s of %s; %s", humanize.Comma(p.Keys), countKeys(p.Total), p.Stage)
	}
	return fmt.Sprintf("%s; %s", countKeys(p.Keys), p.Stage)
}

// errStalled is the cause with which withStallTimer cancels a job.
var errStalled = errors.New("no progress")

// withStallTimer runs a long job, and cancels it if it goes for --timeout without progress. The job resets the timer
// whenever it makes some.
func (a *app) withStallTimer(ctx context.Context, work func(ctx context.Context, stall *flow.StallTimer) error) error {
	ctx, stall := flow.WithStallTimer(ctx, a.timeout, errStalled)
	defer stall.Close()
	err := work(ctx, stall)
	if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return stallError{err, a.timeout}
	}
	return err
}

// stallError is the error of a job that was cancelled for making no progress.
type stallError struct {
	error
	limit time.Duration
}

func (s stallError) Error() string {
	return withoutContexts(s.error.Error(), fmt.Sprintf("no progress for %v, the --timeout", s.limit))
}

func (s stallError) Unwrap() error { return s.error }

// jobWithProgress runs a backup, a restore or an import, and shows the progress that it reports. --timeout bounds only its
// waits for the cluster, and not its work on local files.
func (a *app) jobWithProgress(work func(context.Context, *client.Admin, func(client.Progress)) error) error {
	return a.job(func(ctx context.Context, db *client.Client) error {
		shown := startProgress(string(client.StagePreparing))
		defer shown.finish()
		return a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) error {
			return work(ctx, db.Admin(), func(p client.Progress) {
				stall.Pause()
				if p.Stage.NeedsCluster() {
					stall.Reset(a.timeout)
				}
				shown.set(describeProgress(p))
			})
		})
	})
}

// resetWhileLed keeps resetting the stall timer while every shard that a change concerns has a leader. A move, a merge or
// a check reports little progress, and may take any time as long as there are leaders to drive it.
func (a *app) resetWhileLed(
	ctx context.Context, stall *flow.StallTimer, ask func(context.Context) ([]client.Shard, error), concerns func(client.Shard) bool,
) {
	for flow.Sleep(ctx, a.timeout/4) {
		shards, _ := ask(ctx) // no answer is no sign of a leader
		shards = slices.DeleteFunc(shards, func(s client.Shard) bool { return !concerns(s) })
		if len(shards) > 0 && !slices.ContainsFunc(shards, func(s client.Shard) bool { return s.Leader == 0 }) {
			stall.Reset(a.timeout)
		}
	}
}
