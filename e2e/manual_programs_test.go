//go:build manual

package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

func TestTheManualWithOtherPrograms(t *testing.T) {
	followManual(t, exempt, "ETCDCTL_ENDPOINTS="+startEtcd(t))
}

// startEtcd returns the URL of an etcd that has a key to move.
func startEtcd(t *testing.T) string {
	dir, ports := t.TempDir(), reservePorts(t)
	clients, peers := "http://"+ports.Address(0), "http://"+ports.Address(1)
	etcd, err := processes.StartProcess(filepath.Join(dir, "log"), "etcd", "--data-dir="+filepath.Join(dir, "data"),
		"--listen-client-urls="+clients, "--advertise-client-urls="+clients,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers)
	expect.NoError(t, err)
	t.Cleanup(etcd.Kill)
	await(t, func() error {
		return exec.CommandContext(t.Context(), "etcdctl", "--endpoints", clients, "put", "from/etcd", "hello").Run()
	})
	return clients
}
