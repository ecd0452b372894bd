package testcluster

import "syscall"

// tiedToParent kills the child when its parent dies. A process group of its own leaves Ctrl-C to the parent.
func tiedToParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
