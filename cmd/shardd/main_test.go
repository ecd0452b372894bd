package main

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestExitCodesAndAdvice(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	data, foreign := t.TempDir(), t.TempDir()
	if err := os.WriteFile(filepath.Join(foreign, "notes.txt"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		args   []string
		code   int
		advice string
	}{
		{[]string{"version"}, 0, "shardd "},
		{[]string{"start", "--help"}, 0, "(default 1GiB)"},
		{[]string{"star"}, 2, "start"},
		{[]string{"completion", "csh"}, 2, "shardd completion --help"},
		{[]string{"start"}, 2, "--data"},
		{[]string{"start", "--data", data, "--bogus"}, 2, "shardd start --help"},
		{[]string{"start", "--data", data, "--memory", "lots"}, 2, "512MiB"},
		{[]string{"start", "--data", data, "--log-level", "loud"}, 2, "debug, info"},
		{[]string{"start", "--data", data, "--listen", taken.Addr().String()}, 2, "--listen"},
		{[]string{"start", "--data", foreign, "--listen", "127.0.0.1:0"}, 2, foreign},
		{[]string{"start", "--data", data, "--zone-file", filepath.Join(foreign, "none")}, 1, "no such file"},
		{[]string{"start", "--data", data, "--zone-file", filepath.Join(foreign, "notes.txt")}, 1, "is empty"},
		{[]string{"start", "--data", data, "--zone-file", "zone", "--zone", "a"}, 2, "give one"},
		{[]string{"dev", "--nodes", "0"}, 2, "--nodes"},
		{[]string{"dev", "--data", data, "--port", strconv.Itoa(taken.Addr().(*net.TCPAddr).Port)}, 2, "--port"},
	} {
		var out strings.Builder
		if code := run(t.Context(), test.args, &out, &out); code != test.code || !strings.Contains(out.String(), test.advice) {
			t.Errorf("shardd %v exited %d with %q; want %d and %q", test.args, code, &out, test.code, test.advice)
		}
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	root := newRoot()
	root.InitDefaultHelpCmd()
	for commands := []*cobra.Command{root}; len(commands) > 0; commands = append(commands[1:], commands[0].Commands()...) {
		if cmd := commands[0]; !strings.Contains(cmd.UsageString(), "Examples:\n"+cmd.Example) || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
	}
}

func TestEnvironmentFillsInFlagsAndASignalExitsCleanly(t *testing.T) {
	data := filepath.Join(t.TempDir(), "data")
	t.Setenv("SHARDD_DATA", data)
	t.Setenv("SHARDD_LISTEN", "overridden by the flag")
	signalled, signal := context.WithCancel(t.Context())
	signal()
	var logs strings.Builder
	args := []string{"start", "--listen", "127.0.0.1:0"}
	if code := run(signalled, args, io.Discard, &logs); code != 0 || !strings.Contains(logs.String(), `"data":"`+data) {
		t.Errorf("exited %d with %q; want 0 and a JSON log that names %s", code, &logs, data)
	}

	t.Setenv("SHARDD_LOG_LEVEL", "loud")
	if code := run(signalled, args, io.Discard, &logs); code != 2 || !strings.Contains(logs.String(), "SHARDD_LOG_LEVEL") {
		t.Errorf("exited %d with %q; want 2 and the variable's name", code, &logs)
	}
}
