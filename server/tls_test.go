package server_test

import (
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/server"
)

func TestFaultsOfCertificatesAreNamed(t *testing.T) {
	r := newSecureRig(t, "alice")
	n := r.cluster(1, 1)[0]
	_, err := certs.Create(r.certs, certs.Order{Users: []string{"expired"}, Lifetime: time.Nanosecond})
	r.must(err)
	foreign, trusting := r.authority(), r.authority()
	r.copyFiles(r.certs, trusting+"/root", "ca.crt")
	bare := r.config()
	bare.Certs = ""
	insecure := r.start(bare)

	for _, c := range []struct {
		n            *node
		certs, cause string
	}{
		{n, "", "the node requires TLS"},
		{insecure, r.certsOf("root"), "the node does not use TLS"},
		{n, r.certsOf("expired"), `the certificate of "expired" expired at`},
		{n, foreign + "/root", "the node's certificate is signed by an unknown authority"},
		{n, trusting + "/root", `the certificate of "root" is signed by an unknown authority`},
	} {
		_, err := client.Dial(r.ctx, client.Config{Endpoints: []string{c.n.Addr()}, Certs: c.certs})
		r.wantError(err, client.ErrPermission, c.n.Addr(), c.cause)
	}
	_, err = client.Dial(r.ctx, client.Config{Endpoints: []string{n.Addr()}, Certs: r.certs})
	r.wantError(err, client.ErrInvalid, "tls.crt", "DIR/root")

	for dir, cause := range map[string]string{"": "the node requires TLS", foreign + "/node": "unknown authority"} {
		cfg := r.config(n)
		cfg.Certs = dir
		r.awaitLog(r.start(cfg), cause)
	}
	r.awaitLog(r.start(r.config(insecure)), "the node does not use TLS")
	r.awaitLog(n, "access refused")
	r.awaitLog(n, "a caller does not accept this node's certificate")

	cfg := r.config()
	cfg.Certs = r.certsOf("alice")
	_, err = server.Start(cfg)
	r.wantError(err, server.ErrConfig, `is for the user "alice"`)
	cfg.Certs, cfg.Insecure = r.certsOf("node"), true
	_, err = server.Start(cfg)
	r.wantError(err, server.ErrConfig, "--certs and --insecure")
}

func TestARunningClientIsToldWhenItIsNoLongerAccepted(t *testing.T) {
	r := newSecureRig(t)
	n := r.cluster(1, 1)[0]
	db, successor := r.dial(n), r.authority()
	_, err := db.Put(r.ctx, "k", nil)
	r.must(err)
	r.must(n.Close())
	r.copyFiles(successor+"/node", r.certsOf("node"), "ca.crt", "tls.crt", "tls.key")
	r.restart(n, n.Addr())
	_, err = db.Get(r.ctx, "k")
	r.wantError(err, client.ErrPermission, "unknown authority")

	r.copyFiles(successor+"/root", r.certsOf("root"), "ca.crt", "tls.crt", "tls.key")
	_, err = db.Get(r.ctx, "k")
	r.must(err)
}

func TestTheAuthorityIsReplacedWithoutARestart(t *testing.T) {
	r := newSecureRig(t)
	n := r.cluster(1, 1)[0]
	own, successor := r.certsOf("node"), r.authority()
	both := slices.Concat(r.readFile(r.certs, "ca.crt"), r.readFile(successor, "ca.crt"))
	for _, dir := range []string{own, r.certsOf("root"), successor + "/root"} {
		r.must(os.WriteFile(filepath.Join(dir, "ca.crt"), both, 0o600))
	}
	r.copyFiles(successor+"/node", own, "tls.crt")
	r.put(n, "k", "half replaced")
	r.awaitLog(n, "keeping the certificates in use")

	r.copyFiles(successor+"/node", own, "tls.key")
	r.wantValue(n, "k", "half replaced")
	old := r.certsOf("root")
	r.certs = successor
	shown, err := tls.Dial("tcp", n.Addr(), r.stockTLS(r.certsOf("root")))
	r.must(err)
	r.must(shown.Close())

	r.copyFiles(successor, own, "ca.crt")
	r.wantValue(n, "k", "half replaced")
	_, err = client.Dial(r.ctx, client.Config{Endpoints: []string{n.Addr()}, Certs: old})
	r.wantError(err, client.ErrPermission, "unknown authority")
}

func TestInitWithAUsersCertificateFailsAtOnce(t *testing.T) {
	r := newSecureRig(t, "alice")
	_, err := r.dialAs(r.start(r.config()), "alice").Admin().Found(r.ctx, 1, nil)
	r.wantError(err, client.ErrPermission, `"alice" cannot found a cluster`, "DIR/root")
}

func TestACertificateOutsideItsDatesIsWorthAnotherTry(t *testing.T) {
	r := newRig(t)
	r.certs = t.TempDir()
	_, err := certs.Create(r.certs, certs.Order{Lifetime: time.Nanosecond})
	r.must(err)
	if _, err = server.Start(r.config()); !errors.Is(err, certs.ErrDates) || errors.Is(err, server.ErrConfig) {
		t.Errorf("got %v, want a fault of dates that is no ErrConfig", err)
	}
}
