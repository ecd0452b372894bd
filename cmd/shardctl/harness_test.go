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
)

// generous is there to end a hang, and measures nothing.
const generous = 2 * time.Minute

// session runs shardctl within the test's process.
type session struct {
	t         *testing.T
	endpoints string
	stdin     string
}

func (s session) reading(stdin string) session { s.stdin = stdin; return s }

func (s session) file(content string) *os.File {
	path := filepath.Join(s.t.TempDir(), "file")
	check(s.t, os.WriteFile(path, []byte(content), 0o600))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	check(s.t, err)
	s.t.Cleanup(func() { file.Close() })
	return file
}

func (s session) execute(stdin, stdout *os.File, args []string) outcome {
	var stderr strings.Builder
	code := invoke(append([]string{"--endpoints", s.endpoints, "--timeout", generous.String()}, args...), stdin, stdout, &stderr)
	return outcome{t: s.t, line: fmt.Sprintf("%.60q", args), code: code, stderr: stderr.String()}
}

// run splits a command line at its spaces, once it is formatted.
func (s session) run(format string, args ...any) outcome {
	stdout := s.file("")
	o := s.execute(s.file(s.stdin), stdout, strings.Split(fmt.Sprintf(format, args...), " "))
	printed, err := os.ReadFile(stdout.Name())
	check(s.t, err)
	o.stdout = string(printed)
	return o
}

func (s session) ok(format string, args ...any) outcome {
	s.t.Helper()
	return s.run(format, args...).want(exitDone)
}

// revision runs a command with --json, and gives the revision that it prints.
func (s session) revision(format string, args ...any) int64 {
	s.t.Helper()
	return decode[rowJSON](s.t, s.ok(format+" --json", args...).stdout).Revision
}

// follow starts a command, and gives its output line by line. At the test's end the reader leaves, which must end it well.
func (s session) follow(format string, args ...any) (next func() string) {
	reader, writer, err := os.Pipe()
	check(s.t, err)
	check(s.t, reader.SetReadDeadline(time.Now().Add(generous)))
	stdin, ended := s.file(""), make(chan outcome, 1)
	go func() {
		defer writer.Close()
		ended <- s.execute(stdin, writer, strings.Split(fmt.Sprintf(format, args...), " "))
	}()
	s.t.Cleanup(func() {
		reader.Close()
		(<-ended).want(exitDone)
	})
	lines := bufio.NewReader(reader)
	return func() string {
		line, err := lines.ReadString('\n')
		check(s.t, err)
		return strings.TrimSuffix(line, "\n")
	}
}

type outcome struct {
	t                    *testing.T
	line, stdout, stderr string
	code                 exitCode
}

// want checks the exit code, and that the message holds each of the words.
func (o outcome) want(code exitCode, words ...string) outcome {
	o.t.Helper()
	if o.code != code {
		o.t.Fatalf("%s: exit %d, want %d\nstdout: %.500s\nstderr: %s", o.line, o.code, code, o.stdout, o.stderr)
	}
	for _, word := range words {
		if !strings.Contains(o.stderr, word) {
			o.t.Errorf("%s: the message lacks %q: %s", o.line, word, o.stderr)
		}
	}
	return o
}

func (o outcome) prints(format string, args ...any) {
	o.t.Helper()
	same(o.t, o.line, o.stdout, fmt.Sprintf(format, args...))
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func decode[T any](t *testing.T, line string) (object T) {
	t.Helper()
	check(t, json.Unmarshal([]byte(line), &object))
	return object
}
