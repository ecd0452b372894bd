package certs

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// DefaultLifetime is how long a certificate lasts unless the order says otherwise.
const DefaultLifetime = 5 * 365 * 24 * time.Hour

// ErrOrder marks an order that cannot be met as it is.
var ErrOrder = errors.New("cannot create certificates")

var (
	// A user's name is a directory's too.
	userName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.@+-]*$`)
	hostName = regexp.MustCompile(`^(\*\.)?[\w-]+(\.[\w-]+)*$`)
	// standardHosts let other gRPC libraries, which check a host name, verify a node wherever it is.
	standardHosts = []string{meta.NodeUser, "localhost", "127.0.0.1", "::1"}
)

// Order says what Create is to make, besides the authority, node and root.
type Order struct {
	Users []string
	// Nodes names the nodes that each get a certificate with a key of its own, which can be barred alone. The certificate
	// of NAME goes in node-NAME.
	Nodes []string
	// Hosts are added to the names and addresses in the nodes' certificate.
	Hosts    []string
	Lifetime time.Duration
	// Renew has the certificates that exist signed anew.
	Renew bool
}

// Action is what Create did about a certificate.
type Action string

// A certificate that is renewed keeps its key.
const (
	Created Action = "created"
	Renewed Action = "renewed"
	Kept    Action = "kept"
)

// Issued is one holder's directory.
type Issued struct {
	User, Dir string
	Action    Action
	Expires   time.Time
}

// Create makes what is missing of an authority in dir, and of a directory in it for each holder. It replaces no key.
func Create(dir string, order Order) (issued []Issued, err error) {
	if err := order.check(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrOrder, err)
	}
	ca, err := openAuthority(dir)
	if err != nil {
		return nil, err
	}
	for _, h := range order.holders() {
		provided, err := ca.provide(filepath.Join(dir, h.folder), h.user, order)
		if err != nil {
			return issued, err
		}
		issued = append(issued, provided)
	}
	return issued, nil
}

// holder is one directory to provide, and the user that its certificate names.
type holder struct{ folder, user string }

// holders lists each holder of the order once, the built-in ones first.
func (o Order) holders() (all []holder) {
	add := func(h holder) {
		if !slices.Contains(all, h) {
			all = append(all, h)
		}
	}
	for _, user := range slices.Concat([]string{meta.NodeUser, meta.RootUser}, o.Users) {
		add(holder{folder: user, user: user})
	}
	for _, name := range o.Nodes {
		add(holder{folder: meta.NodeUser + "-" + name, user: meta.NodeUser})
	}
	return all
}

func (o Order) check() error {
	for _, name := range o.Nodes {
		if meta.CheckUser(name) != nil || !userName.MatchString(name) {
			return fmt.Errorf("%.80q will not do as the name of a node's directory; use up to 64 letters, digits and _.@+-", name)
		}
	}
	for _, user := range o.Users {
		if meta.CheckUser(user) != nil || !userName.MatchString(user) || user == caFile || user == caKeyFile {
			return fmt.Errorf("%.80q will not do as a user's name and a directory's; use up to 64 letters, digits and _.@+-", user)
		}
	}
	for _, host := range o.Hosts {
		if net.ParseIP(host) == nil && !hostName.MatchString(host) {
			return fmt.Errorf("%.80q is not a host name or an IP address; give it without a port, like db1.example.com", host)
		}
	}
	if o.Lifetime < 0 {
		return fmt.Errorf("a certificate cannot last for %v", o.Lifetime)
	}
	return nil
}

// provide brings one holder's directory up to the order. The key is written first, so an interrupted run can be repeated.
func (ca *authority) provide(dir, user string, order Order) (Issued, error) {
	issued, certPath := Issued{User: user, Dir: dir, Action: Created}, filepath.Join(dir, certFile)
	var hosts []string
	old, key, err := openPair(certPath, filepath.Join(dir, keyFile))
	if err != nil {
		return issued, err
	}
	if old != nil {
		if old.Subject.CommonName != user || old.CheckSignatureFrom(ca.certificate) != nil {
			return issued, fmt.Errorf("%w: %s is not this authority's certificate for %q; move its directory away to have a new one made",
				ErrOrder, certPath, user)
		}
		issued.Action, issued.Expires = Renewed, old.NotAfter
		hosts = hostsOf(old)
	}
	had := len(hosts)
	if user == meta.NodeUser {
		hosts = withHosts(hosts, slices.Concat(standardHosts, order.Hosts))
	}
	if _, err := os.Stat(filepath.Join(dir, caFile)); errors.Is(err, fs.ErrNotExist) {
		if err := replaceFile(filepath.Join(dir, caFile), ca.bundle); err != nil {
			return issued, err
		}
	}
	if old != nil && !order.Renew && len(hosts) == had {
		issued.Action = Kept
		return issued, nil
	}
	template := holderTemplate(user, hosts, cmp.Or(order.Lifetime, DefaultLifetime))
	signed, err := sign(certPath, template, key, ca)
	if err == nil {
		issued.Expires = signed.NotAfter
	}
	return issued, err
}

func hostsOf(certificate *x509.Certificate) []string {
	hosts := slices.Clone(certificate.DNSNames)
	for _, ip := range certificate.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// withHosts adds to hosts those of more that it lacks, in the form in which a certificate gives them back.
func withHosts(hosts, more []string) []string {
	for _, host := range more {
		if ip := net.ParseIP(host); ip != nil {
			host = ip.String()
		}
		host = strings.ToLower(host)
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
