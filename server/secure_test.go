package server_test

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/certs"
)

// newSecureRig has certificates for some users, none of whom has a grant.
func newSecureRig(t *testing.T, users ...string) *rig {
	r := newRig(t)
	r.certs = r.authority(users...)
	return r
}

func (r *rig) authority(users ...string) (dir string) {
	r.Helper()
	dir = r.TempDir()
	_, err := certs.Create(dir, certs.Order{Users: users})
	r.must(err)
	return dir
}

// issue makes the certificates that the rig's directory lacks, and one for each of some nodes.
func (r *rig) issue(nodes ...string) {
	r.Helper()
	_, err := certs.Create(r.certs, certs.Order{Nodes: nodes})
	r.must(err)
}

func (r *rig) certsOf(user string) string {
	if r.certs == "" {
		return ""
	}
	return filepath.Join(r.certs, user)
}

// stockTLS is what any program would make of a directory, with the usual check of the host name. An empty one has no certificate.
func (r *rig) stockTLS(dir string) *tls.Config {
	r.Helper()
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "node"}
	config.RootCAs.AppendCertsFromPEM(r.readFile(r.certs, "ca.crt"))
	if dir != "" {
		pair, err := tls.X509KeyPair(r.readFile(dir, "tls.crt"), r.readFile(dir, "tls.key"))
		r.must(err)
		config.Certificates = []tls.Certificate{pair}
	}
	return config
}

func (r *rig) plainAs(n *node, user string) *grpc.ClientConn {
	r.Helper()
	return r.plainWith(n, credentials.NewTLS(r.stockTLS(r.certsOf(user))))
}

func (r *rig) dialAs(n *node, user string) *client.Client {
	r.Helper()
	c, err := client.Dial(r.ctx, client.Config{Endpoints: []string{n.Addr()}, Certs: r.certsOf(user)})
	r.must(err)
	r.Cleanup(func() { _ = c.Close() })
	return c
}

func (r *rig) grant(n *node, user string, right client.Right, prefix string) {
	r.Helper()
	r.must(r.dial(n).Admin().Grant(r.ctx, client.Grant{User: user, Right: right, Prefix: prefix}))
}

func (r *rig) readFile(dir, name string) []byte {
	r.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	r.must(err)
	return data
}

func (r *rig) copyFiles(from, to string, names ...string) {
	r.Helper()
	for _, name := range names {
		r.must(os.WriteFile(filepath.Join(to, name), r.readFile(from, name), 0o600))
	}
}
