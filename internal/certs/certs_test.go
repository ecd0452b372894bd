package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/shardd/shardd/internal/test/expect"
)

func created(t *testing.T, users ...string) string {
	dir := t.TempDir()
	expect.Must(Create(dir, Order{Users: users}))
	return dir
}

func read(path ...string) string { return string(expect.Must(os.ReadFile(filepath.Join(path...)))) }

func write(text string, path ...string) {
	expect.Must(0, os.WriteFile(filepath.Join(path...), []byte(text), 0o600))
}

// reissue signs a holder's key anew, with some change to the certificate.
func reissue(dir, holder string, change func(*x509.Certificate)) {
	template := holderTemplate(holder, nil, time.Hour)
	change(template)
	expect.Must(sign(filepath.Join(dir, holder, certFile), template, expect.Must(openKey(filepath.Join(dir, holder, keyFile))), expect.Must(openAuthority(dir))))
}

func TestCreateAgainKeepsEveryKey(t *testing.T) {
	dir := created(t, "alice")
	keys := map[string]string{}
	for _, name := range []string{"ca.key", "node/tls.key", "root/tls.key", "alice/tls.key"} {
		if keys[name] = read(dir, name); expect.Must(os.Stat(filepath.Join(dir, name))).Mode() != 0o600 {
			t.Errorf("others can read %s", name)
		}
	}
	for _, step := range []struct {
		order Order
		want  []Action
	}{
		{Order{Users: []string{"alice", "bob", "root"}}, []Action{Kept, Kept, Kept, Created}},
		{Order{Hosts: []string{"*.db.example.com", "10.0.0.5"}}, []Action{Renewed, Kept}},
		{Order{Hosts: []string{"10.0.0.5"}}, []Action{Kept, Kept}},
		{Order{Users: []string{"alice"}, Renew: true}, []Action{Renewed, Renewed, Renewed}},
	} {
		var got []Action
		for _, issued := range expect.Must(Create(dir, step.order)) {
			got = append(got, issued.Action)
		}
		if !slices.Equal(got, step.want) {
			t.Errorf("%+v gave %v, want %v", step.order, got, step.want)
		}
	}
	for name, key := range keys {
		if read(dir, name) != key {
			t.Errorf("%s was replaced", name)
		}
	}
	node := expect.Must(OpenNode(filepath.Join(dir, "node"), zap.NewNop().Sugar())).ring
	for _, host := range []string{"node", "localhost", "127.0.0.1", "a.db.example.com", "10.0.0.5"} {
		expect.Must(0, node.own.Leaf.VerifyHostname(host))
	}
	expect.Must(node.verifyCaller("bob's", expect.Must(Open(filepath.Join(dir, "bob"))).ring.chain))
}

func TestCreateRefusesWhatItCannotDoSafely(t *testing.T) {
	orphaned, keyless := created(t), created(t)
	expect.Must(0, errors.Join(os.Remove(filepath.Join(orphaned, caFile)), os.Remove(filepath.Join(keyless, caKeyFile))))
	for dir, cause := range map[string]string{orphaned: "not their authority", keyless: "without its key"} {
		_, err := Create(dir, Order{Users: []string{"bob"}})
		expect.ErrorSaying(t, err, cause)
	}
	empty := t.TempDir()
	for _, order := range []Order{
		{Users: []string{"../up"}}, {Users: []string{""}}, {Users: []string{"ca.key"}}, {Users: []string{strings.Repeat("a", 65)}}, {Hosts: []string{"db:7400"}},
	} {
		if _, err := Create(empty, order); !errors.Is(err, ErrOrder) || len(expect.Must(os.ReadDir(empty))) > 0 {
			t.Errorf("%+v gave %v", order, err)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	dir := created(t)
	for _, name := range []string{"ca.crt", "ca.key", "node/ca.crt", "node/tls.crt", "node/tls.key"} {
		write("\ufeff"+strings.ReplaceAll(strings.TrimSpace(read(dir, name)), "\n", "\r\n"), dir, name)
	}
	expect.Must(OpenNode(filepath.Join(dir, "node"), zap.NewNop().Sugar()))
	expect.Must(Create(dir, Order{Renew: true}))
}

func TestANodeRefusesUnusableFilesAndKeepsToItsLast(t *testing.T) {
	other := created(t)
	replace := func(name, text string) func(string) { return func(dir string) { write(text, dir, "node", name) } }
	changed := func(change func(*x509.Certificate)) func(string) {
		return func(dir string) { reissue(dir, "node", change) }
	}
	for cause, spoil := range map[string]func(dir string){
		"no such file":                 func(dir string) { expect.Must(0, os.Remove(filepath.Join(dir, "node", keyFile))) },
		"tls.crt holds no certificate": replace(certFile, ""),
		"ca.crt is damaged or cut":     replace(caFile, read(other, caFile)+read(other, caFile)[:200]),
		"not PEM, or is cut short":     replace(keyFile, read(other, caKeyFile)[:100]),
		"do not match":                 replace(keyFile, read(other, caKeyFile)),
		"unknown authority":            replace(caFile, read(other, caFile)),
		"expired at":                   changed(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }),
		"not valid yet":                changed(func(c *x509.Certificate) { c.NotBefore = time.Now().Add(30 * time.Minute) }),
		"usage clientAuth":             changed(func(c *x509.Certificate) { c.ExtKeyUsage = c.ExtKeyUsage[1:] }),
		"usage serverAuth":             changed(func(c *x509.Certificate) { c.ExtKeyUsage = c.ExtKeyUsage[:1] }),
	} {
		dir := created(t)
		core, logs := observer.New(zap.InfoLevel)
		running := expect.Must(OpenNode(filepath.Join(dir, "node"), zap.New(core).Sugar()))
		before := running.keyring(0)
		spoil(dir)
		_, err := OpenNode(filepath.Join(dir, "node"), zap.NewNop().Sugar())
		expect.ErrorSaying(t, err, cause)
		for range 3 {
			if running.keyring(0) != before || logs.Len() != 1 {
				t.Errorf("%s: the running node took the files, or has logged %v", cause, logs.All())
			}
		}
	}
}

func TestHandshakesThatWaitTogetherShareOneReadingOfTheFiles(t *testing.T) {
	dir := created(t)
	d := expect.Must(Open(filepath.Join(dir, "root")))
	arrived := time.Now().Add(-time.Millisecond)
	first := d.keyringSince(arrived)
	reissue(dir, "root", func(*x509.Certificate) {})
	if d.keyringSince(arrived) != first {
		t.Error("the files were read again for a handshake that arrived before the last reading")
	}
	if d.keyring(0) == first {
		t.Error("a later handshake did not get the new files")
	}
}

// connect makes both handshakes over a pipe, and gives the client's end.
func connect(t *testing.T, client, server *Dir) (conn net.Conn, caller Caller, refusal error) {
	near, far := net.Pipe()
	served := make(chan Caller, 1)
	go func() {
		defer close(served)
		if conn, info, err := (server.ServerCredentials(func() bool { return false })).ServerHandshake(far); err == nil {
			served <- info.(Caller)
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	}()
	t.Cleanup(func() { _ = near.Close() })
	conn, _, _ = dialing{dir: client, refused: func(cause error) { refusal = cause }}.ClientHandshake(t.Context(), "", near)
	return conn, <-served, refusal
}

func TestAUsersCertificateIsNotTakenForANodes(t *testing.T) {
	dir := created(t, "alice")
	// Another authority than shardd's own may well allow both uses, and any host name.
	reissue(dir, "alice", func(c *x509.Certificate) { c.ExtKeyUsage, c.DNSNames = nil, standardHosts })
	listener := expect.Must(tls.Listen("tcp", "127.0.0.1:0", expect.Must(Open(filepath.Join(dir, "alice"))).ring.config("h2")))
	defer listener.Close()
	go func() {
		conn := expect.Must(listener.Accept())
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}()
	raw := expect.Must(net.Dial("tcp", listener.Addr().String()))
	defer raw.Close()
	_, _, err := dialing{dir: expect.Must(Open(filepath.Join(dir, "root"))), refused: func(error) {}}.ClientHandshake(t.Context(), "", raw)
	expect.ErrorSaying(t, err, `is for the user "alice"`)
}

func TestAConnectionEndsWithItsCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := created(t, "alice")
		reissue(dir, "alice", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(time.Minute) })
		alice, node := expect.Must(Open(filepath.Join(dir, "alice"))), expect.Must(OpenNode(filepath.Join(dir, "node"), zap.NewNop().Sugar()))
		began := time.Now()
		conn, caller, refusal := connect(t, alice, node)
		if caller != (Caller{User: "alice", Key: alice.Fingerprint(), Claimed: "alice"}) || refusal != nil {
			t.Fatalf("the handshake gave %+v and %v", caller, refusal)
		}
		_, _ = io.Copy(io.Discard, conn)
		if lasted := time.Since(began); lasted < time.Minute || lasted > time.Minute+reviewEvery {
			t.Errorf("the connection lasted %v", lasted)
		}
		_, caller, _ = connect(t, alice, node)
		expect.ErrorSaying(t, caller.Err, "expired at")

		reissue(dir, "alice", func(*x509.Certificate) {})
		if _, caller, _ = connect(t, alice, node); caller.User != "alice" || !alice.Expiry().Equal(time.Now().Add(time.Hour)) {
			t.Errorf("after its renewal the certificate gives %+v, and ends at %v", caller, alice.Expiry())
		}
	})
}
