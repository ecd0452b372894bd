package main

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	redrawInterval = 200 * time.Millisecond
	// longWait is when a wait is worth a line in a log.
	longWait  = 3 * time.Second
	clearLine = "\r\x1b[K"
)

// progress is one line on standard error that a long job keeps up to date. Off a terminal it draws nothing.
type progress struct {
	start    time.Time
	terminal bool
	stop     chan struct{}
	drawing  sync.WaitGroup

	mu           sync.Mutex
	text, logged string
}

func startProgress(text string) *progress {
	p := &progress{start: time.Now(), terminal: isTerminal(os.Stderr), stop: make(chan struct{}), text: text}
	if p.terminal {
		p.drawing.Go(p.draw)
	}
	return p
}

func (p *progress) set(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.text = text
}

// waiting shows why the job cannot go on. That may last for ever, so a long wait also reaches a log, once for each reason.
func (p *progress) waiting(reason string) {
	p.set("waiting: " + reason)
	if !p.terminal && reason != p.logged && time.Since(p.start) > longWait {
		p.logged = reason
		fmt.Fprintln(os.Stderr, "shardctl: waiting:", escapeControls(reason))
	}
}

// finish removes the line.
func (p *progress) finish() {
	close(p.stop)
	p.drawing.Wait()
}

func (p *progress) draw() {
	defer fmt.Fprint(os.Stderr, clearLine)
	for {
		select {
		case <-p.stop:
			return
		case <-time.After(redrawInterval):
			fmt.Fprint(os.Stderr, clearLine, p.line())
		}
	}
}

// line is cut to the terminal's width, since a line that wraps cannot be drawn over.
func (p *progress) line() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	text := strings.Join(strings.Fields(escapeControls(p.text)), " ")
	line := []rune(fmt.Sprintf("[%v] %s", time.Since(p.start).Truncate(time.Second), text))
	if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 1 {
		line = line[:min(len(line), width-1)]
	}
	return string(line)
}
