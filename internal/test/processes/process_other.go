//go:build !linux

package processes

import (
	"fmt"
	"os/exec"
	"syscall"
)

// tiedToParent can only leave the child in its parent's process group, where Ctrl-C reaches it.
func tiedToParent() *syscall.SysProcAttr { return nil }

// PeakBytes can only give the memory that the running process has resident now.
func (p *Process) PeakBytes() (int64, error) {
	size, err := exec.Command("ps", "-o", "rss=", "-p", fmt.Sprint(p.PID())).Output()
	if err != nil {
		return 0, err
	}
	var kibibytes int64
	_, err = fmt.Sscan(string(size), &kibibytes)
	return kibibytes << 10, err
}
