package processes

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// tiedToParent kills the child when its parent dies. A process group of its own leaves Ctrl-C to the parent.
func tiedToParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// PeakBytes is the most memory that the running process has had resident.
func (p *Process) PeakBytes() (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	if err != nil {
		return 0, err
	}
	var kibibytes int64
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(peak, &kibibytes)
	return kibibytes << 10, err
}
