package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/test/expect"
)

// running is a program whose output is read as it comes.
type running struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr strings.Builder
}

func (s shardctl) start(args ...string) *running {
	s.t.Helper()
	reader, writer, err := os.Pipe()
	expect.NoError(s.t, err)
	defer writer.Close()
	expect.NoError(s.t, reader.SetReadDeadline(time.Now().Add(generous)))
	r := &running{t: s.t, cmd: s.command(args...), stdout: bufio.NewReader(reader)}
	r.cmd.Stdin, r.cmd.Stdout, r.cmd.Stderr, r.cmd.WaitDelay = nil, writer, &r.stderr, generous
	r.stdin, err = r.cmd.StdinPipe()
	expect.NoError(s.t, err)
	expect.NoError(s.t, r.cmd.Start())
	s.t.Cleanup(func() { reader.Close() })
	return r
}

func (r *running) line() string {
	r.t.Helper()
	line, err := r.stdout.ReadString('\n')
	expect.NoError(r.t, err)
	return strings.TrimSpace(line)
}

func (r *running) signal(s syscall.Signal) *running {
	expect.NoError(r.t, r.cmd.Process.Signal(s))
	return r
}

// end waits for the end of the output too, which shows that no process that inherited it is left.
func (r *running) end() outcome {
	r.t.Helper()
	rest, err := io.ReadAll(r.stdout)
	expect.NoError(r.t, err)
	o := r.exit()
	o.Stdout = string(rest)
	return o
}

func (r *running) exit() outcome {
	_ = r.cmd.Wait() // The outcome has the code.
	return outcome{T: r.t, Line: fmt.Sprintf("shardctl %q", r.cmd.Args[1:]), Code: r.cmd.ProcessState.ExitCode(), Stderr: r.stderr.String()}
}

// stubborn is a command with a child, both deaf to SIGTERM. They outlast any wait of a test, and then end by themselves.
const stubborn = `trap "" TERM; sleep 300 & echo $SHARDD_FENCE; wait`

// hold starts a script under a lock that no slow machine loses, and returns once that has printed a line.
func (s shardctl) hold(key, script string, flags ...string) (holder *running, line string) {
	holder = s.start(append(append([]string{"lock", key, "--ttl=30s"}, flags...), "--", "sh", "-c", script)...)
	return holder, holder.line()
}

func TestLock(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	for name, test := range map[string]func(shardctl, string){
		"exit code":        lockPassesOnTheExitCode,
		"waiting":          lockWaitsForTheHolder,
		"signals":          lockForwardsSignals,
		"key replaced":     lockFindsItsKeyReplaced,
		"shardctl killed":  lockLeavesNoOrphans,
		"cannot start":     lockIsReleasedIfTheCommandCannotStart,
		"default handling": lockLeavesSIGPIPEAlone,
	} {
		t.Run(name, func(t *testing.T) { test(c.ctl.with(t), name) })
	}
}

func lockPassesOnTheExitCode(ctl shardctl, key string) {
	done := ctl.reading("input").run("lock", key, "--", "sh", "-c", `cat; echo " $1"; echo complaint >&2; exit 7`, "sh", "-5").Want(7)
	done.Prints("input -5\n")
	if !strings.HasSuffix(done.Stderr, "complaint\n") {
		ctl.t.Errorf("standard error is %q, want it to end with the command's own", done.Stderr)
	}
	ctl.run("get", key).Want(1)
	ctl.start("lock", key, "--", "sh", "-c", "sleep 300 &").end().Want(0)
}

func lockWaitsForTheHolder(ctl shardctl, key string) {
	first, fence := ctl.hold(key, "echo $SHARDD_FENCE; read line", "--value=first")
	ctl.ok("get", key, "--json").Shows(`"value":"first","revision":` + fence + `,"expires":`)
	second := ctl.start("lock", key, "--", "printenv", "SHARDD_FENCE")
	ctl.run("lock", key, "--if-absent", "--", "echo", "ran").Want(1, fence).Prints("")
	// So short a time may also end while the attempt to take the lock is unanswered.
	if late := ctl.run("lock", key, "--timeout=500ms", "--", "echo", "ran"); late.Code != 4 {
		late.Want(3).Prints("")
	}
	ctl.ok("get", key).Prints("first")
	fmt.Fprintln(first.stdin)
	first.end().Want(0)
	if next := second.line(); next <= fence {
		ctl.t.Errorf("the fence went from %s to %s", fence, next)
	}
	second.end().Want(0)
}

func lockForwardsSignals(ctl shardctl, key string) {
	holder, _ := ctl.hold(key, `trap "echo hangup" HUP; trap "exit 9" TERM; set -- $(seq 3000); echo ready; for i; do sleep 0.1; done`)
	if got := holder.signal(syscall.SIGHUP).line(); got != "hangup" {
		ctl.t.Errorf("the command printed %q", got)
	}
	holder.signal(syscall.SIGTERM).end().Want(9)
	holder, _ = ctl.hold(key, "echo ready; exec sleep 300")
	holder.signal(syscall.SIGINT).end().Want(128 + int(syscall.SIGINT))
	ctl.run("get", key).Want(1)
}

func lockFindsItsKeyReplaced(ctl shardctl, key string) {
	holder, _ := ctl.hold(key, "echo ready; read line")
	ctl.ok("put", key, "another's")
	fmt.Fprintln(holder.stdin)
	holder.end().Want(4, "was lost")
	ctl.ok("get", key).Prints("another's")
}

func lockLeavesNoOrphans(ctl shardctl, key string) {
	// The holder renews only after it has told its guard of the command.
	holder, _ := ctl.hold(key, stubborn, "--ttl=3s")
	stored := ctl.ok("get", key, "--json").Stdout
	await(ctl.t, func() error {
		if ctl.run("get", key, "--json").Stdout == stored {
			return fmt.Errorf("the key is still %s", stored)
		}
		return nil
	})
	holder.signal(syscall.SIGKILL).end().Want(-1)
}

func lockIsReleasedIfTheCommandCannotStart(ctl shardctl, key string) {
	script := filepath.Join(ctl.t.TempDir(), "script")
	expect.NoError(ctl.t, os.WriteFile(script, []byte("no program"), 0o700))
	ctl.run("lock", key, "--", script).Want(2, "cannot start", script)
	ctl.run("get", key).Want(1)
}

func lockLeavesSIGPIPEAlone(ctl shardctl, key string) {
	ctl.run("lock", key, "--", "sh", "-c", "kill -PIPE $$").Want(128 + int(syscall.SIGPIPE))
}

func TestLongCommandsThroughAnOutage(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 3)
	ctl := c.ctl
	ctl.ok("put", "doomed/a", "v")
	watcher := ctl.start("watch", "leader", "--json", "--timeout=5s")
	watcher.line()
	holder, fence := ctl.hold("leader", stubborn, "--ttl=5s")

	c.Node(1).Freeze()
	c.Node(2).Freeze()
	holder.end().Want(4, "was lost", "the command was stopped")
	ctl.run("watch", "leader", "--timeout=500ms").Want(3).Prints("")
	ctl.run("del", "--prefix", "doomed/", "--timeout=500ms").Want(3).Prints("")
	c.Node(1).Thaw()
	c.Node(2).Thaw()

	for _, want := range []string{`{"type":"put","key":"leader","value":"","revision":` + fence, `{"type":"delete","key":"leader"`} {
		line := watcher.line()
		for strings.Contains(line, "progress") {
			line = watcher.line()
		}
		if !strings.HasPrefix(line, want) {
			t.Errorf("the watch printed %s, want %s", line, want)
		}
	}
	watcher.signal(syscall.SIGINT).end().Want(0)
	ctl.ok("get", "doomed/a")
}

func TestAWatchEndsOnSIGTERMThoughNobodyReadsIt(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	revision, err := c.db.Put(testContext(t), "large", []byte(strings.Repeat("v", 1<<20)))
	expect.NoError(t, err)
	watcher := c.ctl.start("watch", "large", "--after", fmt.Sprint(revision-1))
	_, err = watcher.stdout.Peek(1)
	expect.NoError(t, err)
	watcher.signal(syscall.SIGTERM).exit().Want(0)
}

func TestAClosedPipeIsNoFailure(t *testing.T) {
	t.Parallel()
	ctl := startCluster(t, 3).ctl
	ctl.reading(strings.Repeat("v", 1<<20)).ok("put", "piped")
	reader, writer, err := os.Pipe()
	expect.NoError(t, err)
	defer writer.Close()
	reader.Close()
	for _, line := range []string{"scan --prefix piped", "get piped", "shards"} {
		cmd := ctl.command(strings.Fields(line)...)
		cmd.Stdout = writer
		if message := execute(t, cmd).Want(0).Stderr; message != "" {
			t.Errorf("%s complained of a closed pipe: %s", line, message)
		}
	}
}
