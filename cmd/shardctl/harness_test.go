package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/test/command"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// generous is there to end a hang, and measures nothing.
const generous = 2 * time.Minute

// session runs shardctl within the test's process.
type session struct {
	t         *testing.T
	endpoints string
	stdin     string
}

// nowhere is a session whose endpoint is a port of the test's own, on which nothing listens.
func nowhere(t *testing.T) session {
	ports, err := processes.ReservePorts()
	expect.NoError(t, err)
	t.Cleanup(ports.Release)
	return session{t: t, endpoints: ports.Address(0)}
}

func (s session) reading(stdin string) session { s.stdin = stdin; return s }

func (s session) file(content string) *os.File {
	path := filepath.Join(s.t.TempDir(), "file")
	expect.NoError(s.t, os.WriteFile(path, []byte(content), 0o600))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	expect.NoError(s.t, err)
	s.t.Cleanup(func() { file.Close() })
	return file
}

func (s session) execute(stdin, stdout *os.File, args []string) outcome {
	var stderr strings.Builder
	code := invoke(append([]string{"--endpoints", s.endpoints, "--timeout", generous.String()}, args...), stdin, stdout, &stderr)
	return outcome{T: s.t, Line: fmt.Sprintf("%.60q", args), Code: code, Stderr: stderr.String()}
}

// run splits a command line at its spaces, once it is formatted.
func (s session) run(format string, args ...any) outcome {
	return s.runArgs(strings.Split(fmt.Sprintf(format, args...), " ")...)
}

// runArgs is for arguments that are empty or hold spaces.
func (s session) runArgs(args ...string) outcome {
	stdout := s.file("")
	o := s.execute(s.file(s.stdin), stdout, args)
	printed, err := os.ReadFile(stdout.Name())
	expect.NoError(s.t, err)
	o.Stdout = string(printed)
	return o
}

func (s session) ok(format string, args ...any) outcome {
	s.t.Helper()
	return s.run(format, args...).Want(exitDone)
}

// revision runs a command with --json, and gives the revision that it prints.
func (s session) revision(format string, args ...any) int64 {
	s.t.Helper()
	return command.Object[rowJSON](s.ok(format+" --json", args...)).Revision
}

// follow starts a command, and gives its output line by line. At the test's end the reader leaves, which must end it well.
func (s session) follow(format string, args ...any) (next func() string) {
	reader, writer, err := os.Pipe()
	expect.NoError(s.t, err)
	expect.NoError(s.t, reader.SetReadDeadline(time.Now().Add(generous)))
	stdin, ended := s.file(""), make(chan outcome, 1)
	go func() {
		defer writer.Close()
		ended <- s.execute(stdin, writer, strings.Split(fmt.Sprintf(format, args...), " "))
	}()
	s.t.Cleanup(func() {
		reader.Close()
		(<-ended).Want(exitDone)
	})
	lines := bufio.NewReader(reader)
	return func() string {
		line, err := lines.ReadString('\n')
		expect.NoError(s.t, err)
		return strings.TrimSuffix(line, "\n")
	}
}

type outcome = command.Outcome[exitCode]

func decode[T any](t *testing.T, line string) (object T) {
	t.Helper()
	expect.NoError(t, json.Unmarshal([]byte(line), &object))
	return object
}
