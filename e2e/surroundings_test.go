package e2e

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// pipedNode is a node whose log the test reads from a pipe.
type pipedNode struct {
	*exec.Cmd
	log           io.Closer
	address, http string
}

func startPipedNode(t *testing.T, env ...string) pipedNode {
	cmd := exec.CommandContext(testContext(t), program(t, "shardd"), "start", "--data", t.TempDir(), "--listen", "127.0.0.1:0")
	cmd.Env = append(processes.Environ(), env...)
	log, err := cmd.StderrPipe()
	expect.NoError(t, err)
	expect.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	for lines := bufio.NewScanner(log); lines.Scan(); {
		var line struct{ Msg, Address, HTTP string }
		if json.Unmarshal(lines.Bytes(), &line) == nil && line.Msg == "starting" {
			return pipedNode{Cmd: cmd, log: log, address: line.Address, http: line.HTTP}
		}
	}
	t.Fatal("the node did not start")
	return pipedNode{}
}

func TestANodeOutlivesAHangupAndTheReaderOfItsLog(t *testing.T) {
	t.Parallel()
	node := startPipedNode(t)
	expect.NoError(t, node.log.Close())
	expect.NoError(t, node.Process.Signal(syscall.SIGHUP))
	ctl := shardctl{t: t, endpoints: node.address}
	ctl.ok("init", "--replicas", "1") // The node logs that it has become a member.
	ctl.ok("put", "k", "v")
	expect.NoError(t, node.Process.Signal(syscall.SIGTERM))
	expect.NoError(t, node.Wait())
}

func TestANodeKeepsToGOMEMLIMIT(t *testing.T) {
	t.Parallel()
	node := startPipedNode(t, "GOMEMLIMIT=300MiB")
	request, err := http.NewRequestWithContext(testContext(t), http.MethodGet, "http://"+node.http+"/metrics", nil)
	expect.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	expect.NoError(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	expect.NoError(t, err)
	if want := "\ngo_gc_gomemlimit_bytes 3.145728e+08\n"; !strings.Contains(string(metrics), want) {
		t.Errorf("the metrics lack %q:\n%s", want, metrics)
	}
}

func TestAnAddressThatIsNotUpIsWorthAnotherTry(t *testing.T) {
	t.Parallel()
	// No machine has the first, which is kept for documentation. The second is no name that a server would be asked for.
	for _, host := range []string{"192.0.2.1", "no..such"} {
		start := []string{"start", "--data", t.TempDir(), "--insecure", "--listen"}
		runShardd(t, append(start, host+":7400")...).Want(1, "network is up", "--listen")
		runShardd(t, append(start, "127.0.0.1:0", "--http", host+":7500")...).Want(1, "network is up", "--http")
	}
	runShardd(t, "start", "--data", t.TempDir(), "--listen", "127.0.0.1:99999").Want(2, "--listen")
}

func TestAPortInTimeWaitIsWorthAnotherTry(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux keeps a listener from such a port")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer listener.Close()
	outgoing, err := net.Dial("tcp", listener.Addr().String())
	expect.NoError(t, err)
	incoming, err := listener.Accept()
	expect.NoError(t, err)
	// The end that closes first is the one that waits.
	expect.NoError(t, outgoing.Close())
	expect.NoError(t, incoming.Close())
	runShardd(t, "start", "--data", t.TempDir(), "--listen", outgoing.LocalAddr().String(), "--http", "127.0.0.1:0").Want(1, "try again")
}
