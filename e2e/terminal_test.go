package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
)

// terminal is a shell into which a test types the manual's commands. Its variables and its background jobs last from one
// to the next, and the first command that fails ends the test.
type terminal struct {
	t          *testing.T
	keyboard   io.Writer
	screen     *bufio.Reader
	stderrPath string
}

// openTerminal runs a command line that ends in bash.
func openTerminal(t *testing.T, dir string, env []string, shell ...string) *terminal {
	t.Helper()
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	expect.NoError(t, err)
	defer stderr.Close()

	// The shell outlasts the test's context, so that it can stop its own jobs.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), generous)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, shell[0], shell[1:]...)
	cmd.Dir = dir
	cmd.Env = env
	cmd.Stderr = stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	keyboard, err := cmd.StdinPipe()
	expect.NoError(t, err)
	screen, err := cmd.StdoutPipe()
	expect.NoError(t, err)
	expect.NoError(t, cmd.Start())
	t.Cleanup(func() {
		keyboard.Close()
		_ = cmd.Wait() // run has reported any failure
	})
	term := &terminal{t: t, keyboard: keyboard, screen: bufio.NewReader(screen), stderrPath: stderr.Name()}
	term.run(`set -euo pipefail; trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT`)
	return term
}

// run returns what the commands printed to standard output.
func (term *terminal) run(commands string) string {
	term.t.Helper()
	_, err := fmt.Fprintf(term.keyboard, "{\n%s\n} </dev/null\nprintf '\\0'\n", commands)
	expect.NoError(term.t, err)
	printed, err := term.screen.ReadString(0)
	if err != nil {
		stderr, _ := os.ReadFile(term.stderrPath)
		term.t.Fatalf("this failed, or hung:\n%s\nstdout:\n%s\nstderr:\n%s", commands, printed, stderr)
	}
	return strings.TrimSuffix(printed, "\x00")
}

var revisionDigits = regexp.MustCompile(`\d{16}`)

// follow runs a block of sh. In a block of console, it also compares each command's output with the lines below it.
func (term *terminal) follow(b block) {
	term.t.Helper()
	if b.language == "sh" {
		term.run(b.text)
		return
	}
	exchanges := strings.Split("\n"+b.text, "\n$ ")[1:]
	if len(exchanges) == 0 {
		term.t.Fatalf("%v: no line begins with a prompt", b)
	}
	masked := func(text string) string { return revisionDigits.ReplaceAllString(strings.TrimSpace(text), "REVISION") }
	for _, exchange := range exchanges {
		command, shown, _ := strings.Cut(exchange, "\n")
		if printed := term.run(command); masked(printed) != masked(shown) {
			term.t.Errorf("%v: %s\nprinted:\n%s\nbut the page shows:\n%s", b, command, printed, shown)
		}
	}
}
