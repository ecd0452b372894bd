package main

import (
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/server"
)

func TestSecuringACluster(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	ctl := session{t: t, endpoints: "127.0.0.1:1"}
	ctl.run("certs create %s --user ../up", dir).Want(exitBadInput, "user's name")
	ctl.ok("certs create %s --user alice", dir)
	node, err := server.Start(server.Config{Data: t.TempDir(), Listen: "127.0.0.1:0", Certs: dir + "/node", Memory: 64 << 20})
	expect.NoError(t, err)
	defer node.Close()
	ctl.endpoints = node.Addr()
	ctl.run("get k").Want(exitUnchanged, "requires TLS", "--certs")
	ctl.run("get k --certs %s", dir).Want(exitBadInput, "tls.crt")

	for _, step := range []struct {
		user, line string
		code       exitCode
		words      string
	}{
		{"root", "init --replicas 1", 0, ""},
		{"alice", "put a/k 1", 3, `put "a/k": permission denied: the user "alice" lacks the read, write and admin rights`},
		{"root", "grant alice write a/", 0, "alice has write on the keys under a/"},
		{"root", "grant alice read", 0, "alice has read on all keys"},
		{"root", "grant alice read ff --hex --json", 0, `{"user":"alice","right":"read","prefix_base64":"/w=="}`},
		{"root", "grant alice own", 2, "read, write or admin"},
		{"root", "grant alice admin a/", 2, "takes no prefix"},
		{"root", "revoke root", 2, "built in"},
		{"root", "grants", 0, "alice  write  a/"},
		{"alice", "put a/k 1", 0, ""},
		{"alice", "put b 1", 3, `the user "alice" lacks the write right on the key "b"`},
		{"alice", "import " + ctl.file(`{"key":"a/i","value":"1"}`).Name(), 0, "imported 1 key"},
		{"alice", "import " + ctl.file(`{"key":"a/i","value":"2"}{"key":"b","value":"2"}`).Name(), 3, `on the key "b"`},
		{"alice", "backup " + dir + "/backup", 3, "lacks the admin right"},
		{"root", "backup " + dir + "/backup", 0, "backed up 2 keys"},
		{"alice", "restore " + dir + "/backup", 3, "lacks the admin right"},
		{"alice", "status", 3, "lacks the admin right"},
		{"alice", "status --wait", 3, "lacks the admin right"},
		{"alice", "init", 3, "lacks the admin right"},
		{"alice", "decommission n1", 3, "lacks the admin right"},
		{"alice", "config set history 1h", 3, "lacks the admin right"},
		{"alice", "grant alice admin", 3, "lacks the admin right"},
		{"root", "revoke alice read a/", 2, "wider grant of read on all keys"},
		{"root", "revoke alice write", 0, "took from alice the grant of write on the keys under a/"},
		{"root", "revoke alise", 0, "nothing changed"},
		{"alice", "get a/k", 0, "1"},
		{"alice", "del --prefix a/", 3, "lacks the write right"},
		{"alice", "lock a/l -- true", 3, "lacks the write right"},
		{"root", "revoke alice --json", 0, `{"removed":[{"user":"alice","right":"read","prefix":""},`},
		{"alice", "scan", 3, "lacks the read"},
		{"alice", "watch a/k", 3, "lacks the read"},
		{"alice", "bar " + dir + "/root", 3, "lacks the admin right"},
		{"root", "bar " + dir + "/root", 2, "with which this call is made"},
		{"root", "bar " + dir + "/node/tls.crt", 2, "n1 is using that certificate"},
		{"root", "bar " + dir + "/ca.crt", 2, "an authority's certificate"},
		{"root", "bar alice", 2, "a certificate's file or directory, or a fingerprint"},
		{"root", "bar " + dir + "/alice", 0, "the certificate of alice"},
		{"root", "certs create " + dir + " --renew --user alice --node one", 0, "node-one"},
		{"alice", "get a/k", 3, "is barred from this cluster"},
		{"root", "bars", 0, "alice"},
		{"root", "unbar " + strings.Repeat("0", 64), 0, "nothing changed"},
		{"root", "unbar --json " + dir + "/alice", 0, `"was_barred":true`},
		{"alice", "get a/k", 3, "lacks the read"},
		{"root", "del --all", 0, ""},
		{"root", "restore ../../server/testdata/formats/1/backup", 0, "are withheld"},
		{"root", "grants", 0, "(withheld)"},
		{"root", "reinstate", 2, "--all"},
		{"root", "reinstate --all", 0, "ok, "},
		{"root", "reinstate --all --json", 0, `{"reinstated":[]}`},
	} {
		got := ctl.run("--certs %s/%s %s", dir, step.user, step.line).Want(step.code)
		if !strings.Contains(got.Stdout+got.Stderr, step.words) {
			t.Errorf("%s as %s lacks %q: %s%s", step.line, step.user, step.words, got.Stdout, got.Stderr)
		}
	}
}
