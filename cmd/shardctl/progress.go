package main

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/shardd/shardd/client"
)

const (
	redrawInterval = 200 * time.Millisecond
	// longWait is when a wait is worth a line in a log.
	longWait  = 3 * time.Second
	clearLine = "\r\x1b[K"
)

// progress is one line on standard error that a long job keeps up to date. Off a terminal it draws nothing.
type progress struct {
	start   time.Time
	stop    chan struct{}
	drawing sync.WaitGroup

	mu sync.Mutex
	// reason, unless empty, is why the job waits.
	text, reason string
}

func startProgress(text string) *progress {
	p := &progress{start: time.Now(), stop: make(chan struct{}), text: text}
	if isTerminal(os.Stderr) {
		p.drawing.Go(p.draw)
	} else {
		p.drawing.Go(p.log)
	}
	return p
}

func (p *progress) set(text string) { p.show(text, "") }

// waiting shows why the job cannot go on.
func (p *progress) waiting(reason string) { p.show("waiting: "+reason, reason) }

func (p *progress) show(text, reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.text, p.reason = text, reason
}

// log writes the reason for a long wait, once for each, since a wait may last for ever.
func (p *progress) log() {
	for logged := ""; p.sleep(); {
		p.mu.Lock()
		reason := p.reason
		p.mu.Unlock()
		if reason != "" && reason != logged && time.Since(p.start) > longWait {
			logged = reason
			fmt.Fprintln(os.Stderr, "shardctl: waiting:", forPeople(reason))
		}
	}
}

// sleep reports whether the job is still going.
func (p *progress) sleep() bool {
	select {
	case <-p.stop:
		return false
	case <-time.After(redrawInterval):
		return true
	}
}

// finish removes the line.
func (p *progress) finish() {
	close(p.stop)
	p.drawing.Wait()
}

func (p *progress) draw() {
	drawn := false
	for ; p.sleep(); drawn = true {
		fmt.Fprint(os.Stderr, clearLine, p.line())
	}
	if drawn { // Otherwise the line may be another program's.
		fmt.Fprint(os.Stderr, clearLine)
	}
}

// line is cut to the terminal's width, since a line that wraps cannot be drawn over.
func (p *progress) line() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	text := strings.Join(strings.Fields(forPeople(p.text)), " ")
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
