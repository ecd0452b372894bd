package processes

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
)

// logTailLines is how much of a log a failure shows.
const logTailLines = 40

// Process is a child that writes to a log file. On Linux it cannot outlive its parent.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// StartProcess runs a program, and appends its output to the file at logPath.
func StartProcess(logPath, program string, args ...string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &Process{cmd: exec.Command(program, args...), logPath: logPath, exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env, p.cmd.SysProcAttr = log, log, Environ(), tiedToParent()
	started := make(chan error)
	go func() {
		defer close(p.exited)
		// The kernel ties the child to the thread that started it, so that thread has to stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- p.cmd.Start()
		_ = p.cmd.Wait() // the outcome is in ProcessState
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", program, err)
	}
	return p, nil
}

// Environ is this process's environment without the settings that would point a child at the developer's own cluster.
func Environ() []string {
	var kept []string
	for _, variable := range os.Environ() {
		switch program, _, _ := strings.Cut(variable, "_"); program {
		case "SHARDD", "SHARDCTL", "ETCD":
		default:
			kept = append(kept, variable)
		}
	}
	return kept
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Kill sends SIGKILL and waits for the process to go. It does nothing to one that has gone.
func (p *Process) Kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// Terminate sends SIGTERM and returns the exit code.
func (p *Process) Terminate() int {
	p.signal(syscall.SIGTERM)
	return p.Wait()
}

// HangUp sends what the closing of a terminal does.
func (p *Process) HangUp() { p.signal(syscall.SIGHUP) }

// Wait returns the exit code once the process has ended.
func (p *Process) Wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Freeze stops the process and leaves its connections open, as a hung machine does.
func (p *Process) Freeze() { p.signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.signal(syscall.SIGCONT) }

func (p *Process) signal(s syscall.Signal) {
	_ = p.cmd.Process.Signal(s) // fails only if the process has gone
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Log is everything that has been written to the log file.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// LogTail is the end of the log, or all of it from a panic on.
func (p *Process) LogTail() string {
	log := p.Log()
	if at := strings.Index(log, "panic: "); at >= 0 {
		return log[at:]
	}
	lines := strings.SplitAfter(log, "\n")
	return strings.Join(lines[max(0, len(lines)-logTailLines):], "")
}
