package e2e

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// These are the mistakes of a first ten minutes that the tests of cmd/shardctl do not have. Outcome.Want refuses jargon in all.

func TestANodeExplainsWhyItCannotStart(t *testing.T) {
	t.Parallel()
	dir, ports := t.TempDir(), reservePorts(t)
	file := filepath.Join(dir, "file")
	expect.NoError(t, os.WriteFile(file, nil, 0o600))
	start := []string{"start", "--data", filepath.Join(dir, "data"), "--listen", ports.Address(0)}
	for _, mistake := range []struct{ flag, value, words string }{
		{"--data", file, "it is a file"},
		{"--data", filepath.Join(file, "data"), "check the path"},
		{"--listen", "7400", "a host and a port"},
		{"--listen", "127.0.0.1:65500", "add --http"},
		{"--http", "7500", "a host and a port"},
		{"--join", "127.0.0.1", "a host and a port"},
		{"--certs", dir, "shardctl certs create"},
		{"--certs", file, "shardctl certs create"},
		{"--memory", "1", "at least 64 MiB"},
	} {
		runShardd(t, append(start, mistake.flag, mistake.value)...).Want(2, mistake.words)
	}
	runShardd(t, "start", "data").Want(2, `"data"`, "--data DIR")
	runShardd(t, "dev", "--port", "any").Want(2, "--port", "whole number")
	runShardd(t, "put", "k", "v").Want(2, "use shardctl")
	runShardd(t, "help", "put").Want(2, `"put"`)
}

// Each mistake is made with shardctl, and again with the Go client, whose errors do name their context's.
func TestAWrongEndpointOrCertificateIsExplained(t *testing.T) {
	t.Parallel()
	plain := startNodes(t, 1).Nodes[0]
	nodes, err := processes.StartSecure(program(t, "shardd"), 1)
	expect.NoError(t, err)
	secure, root, foreign := adopt(t, nodes).Nodes[0], nodes.ClientConfig().Certs, t.TempDir()
	nowhere(t).ok("certs", "create", foreign)
	expect.NoError(t, errors.Join(plain.AwaitReady(testContext(t)), secure.AwaitReady(testContext(t))))

	for _, mistake := range []struct {
		endpoint, certs string
		// timeout is short only where nothing but its end can stop the call.
		timeout time.Duration
		kind    error
		words   string
	}{
		{nowhere(t).endpoints, "", 100 * time.Millisecond, client.ErrUnavailable, "correct the endpoints"},
		{plain.HTTP, "", 2 * time.Second, client.ErrUnavailable, "an HTTP port"},
		{plain.Address, "", generous, client.ErrUnavailable, "shardctl init"},
		{plain.Address, root, generous, client.ErrPermission, "does not use TLS"},
		{secure.Address, "", generous, client.ErrPermission, "requires TLS"},
		{secure.Address, filepath.Join(foreign, "root"), generous, client.ErrPermission, "unknown authority"},
	} {
		ctl := shardctl{t: t, endpoints: mistake.endpoint}
		ctl.run("get", "k", "--certs", mistake.certs, "--timeout", mistake.timeout.String()).Want(3, mistake.words)

		err := dialAndGet(t.Context(), client.Config{Endpoints: []string{mistake.endpoint}, Certs: mistake.certs}, mistake.timeout)
		if !errors.Is(err, mistake.kind) || !strings.Contains(err.Error(), mistake.words) || strings.Contains(err.Error(), "rpc error") {
			t.Errorf("%+v: the Go client says %v", mistake, err)
		}
	}
}

func dialAndGet(ctx context.Context, cfg client.Config, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	db, err := client.Dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Get(ctx, "k")
	return err
}

func TestCtrlCSaysWhatWasBeingWaitedFor(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer silent.Close()
	waiting := shardctl{t: t, endpoints: silent.Addr().String()}.start("put", "k", "v", "--timeout=1h")
	dialled, err := silent.Accept() // By now shardctl handles the signal.
	expect.NoError(t, err)
	defer dialled.Close()
	waiting.signal(syscall.SIGINT).end().Want(3, "no node answered", "interrupted")
}

func TestAStalledJobBlamesTheTimeout(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 3)
	dir := t.TempDir()
	c.ctl.ok("backup", dir)
	c.Nodes[1].Kill()
	c.Nodes[2].Kill()
	for _, job := range [][]string{{"backup", t.TempDir()}, {"restore", dir}, {"scan"}} {
		// On a starved machine the time can run out while it connects, which is told in other words.
		if o := c.ctl.run(append(job, "--timeout=300ms")...).Want(3); !strings.Contains(o.Stderr, "no node answered") {
			o.Want(3, "no progress for 300ms, the --timeout")
		}
	}
}
