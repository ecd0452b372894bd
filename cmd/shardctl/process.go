package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// guardName is the program name (argv[0]) with which shardctl starts itself as a guard.
	guardName = "shardctl-lock-guard"
	// stopInterval is how often stop polls whether a process group is empty, since no system call waits for that.
	stopInterval = 5 * time.Millisecond
)

// guard is a second process, which kills a process group once shardctl is gone, however that died.
type guard struct {
	process *exec.Cmd
	input   io.Writer
}

// runGuard is the guard's main function. It reads a process group's id from standard input, and kills the group when that
// input ends, which happens when shardctl dies.
func runGuard() {
	signal.Ignore()
	var group int
	if _, err := fmt.Fscanln(os.Stdin, &group); err == nil && group > 1 {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error is an end too.
		_ = syscall.Kill(-group, syscall.SIGKILL)
	}
}

// startGuard starts a guard, which has no process group to kill until watchOver names one.
func startGuard() (*guard, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// In a group of its own, it survives the killing of shardctl's.
	process := &exec.Cmd{Path: self, Args: []string{guardName}, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}}
	input, err := process.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &guard{process: process, input: input}, process.Start()
}

// watchOver tells the guard which process group to kill.
func (g *guard) watchOver(group *processGroup) {
	fmt.Fprintln(g.input, group.id)
}

// dismiss ends the guard before it can kill anything. It may be called twice.
func (g *guard) dismiss() {
	_ = g.process.Process.Kill()
	_ = g.process.Wait() // It says that the guard was killed, or has been dismissed before.
}

// processGroup is a command and all that it starts.
type processGroup struct {
	id int
	// exited is closed once the command has exited, and code is set.
	exited chan struct{}
	code   exitCode
}

// startGroup starts a command in a new process group. The command's input and outputs must be files, since exec.Cmd.Wait
// is never called.
func startGroup(command *exec.Cmd) (*processGroup, error) {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(command.SysProcAttr)
	if err := command.Start(); err != nil {
		return nil, err
	}
	// Stopped by the terminal, shardctl would renew nothing while the command ran on.
	signal.Ignore(syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	g := &processGroup{id: command.Process.Pid, exited: make(chan struct{})}
	go func() {
		defer close(g.exited)
		g.code = g.await()
	}()
	return g, nil
}

// signal sends a signal to the group, and reports whether any process was left to get it.
func (g *processGroup) signal(s syscall.Signal) bool { return syscall.Kill(-g.id, s) == nil }

// await waits for the command's exit code. It replaces exec.Cmd.Wait, which does not tell when the terminal has stopped a
// command. The command gets the terminal only at that moment, so one that has no use for the terminal does not take it
// from a pager.
func (g *processGroup) await() exitCode {
	for {
		var status syscall.WaitStatus
		_, err := syscall.Wait4(g.id, &status, syscall.WUNTRACED, nil)
		switch stop := status.StopSignal(); {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return exitMaybeChanged
		case status.Exited():
			return exitCode(status.ExitStatus())
		case status.Signaled():
			return 128 + exitCode(status.Signal())
		case stop == syscall.SIGTTIN, stop == syscall.SIGTTOU:
			if passed := passTerminal(syscall.Getpgrp(), g.id); !passed {
				time.Sleep(pollInterval) // shardctl is in the background itself. The command will ask again.
			}
			g.signal(syscall.SIGCONT)
		case stop == syscall.SIGTSTP:
			g.signal(syscall.SIGCONT) // The shell waits for shardctl, so nobody else would.
		}
	}
}

// stop asks whatever is left of the group to end, kills it after a time, and gives the command's exit code.
func (g *processGroup) stop(grace time.Duration) exitCode {
	deadline := time.Now().Add(grace)
	for left := g.signal(syscall.SIGTERM); left; left = g.signal(0) {
		time.Sleep(min(stopInterval, grace))
		if time.Now().After(deadline) {
			g.signal(syscall.SIGKILL)
			break
		}
	}
	<-g.exited
	passTerminal(g.id, syscall.Getpgrp())
	return g.code
}

// passTerminal moves the terminal's foreground from one process group to another, if the first has it, and reports whether
// it did.
func passTerminal(from, to int) bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	fd := int(terminal.Fd())
	holder, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err == nil && holder == from && unix.IoctlSetPointerInt(fd, unix.TIOCSPGRP, to) == nil
}
