package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const (
	caKeyFile         = "ca.key"
	authorityLifetime = 4 * DefaultLifetime
	// backdating lets a new certificate work at once on a machine whose clock is behind.
	backdating = time.Hour
)

// authority signs a cluster's certificates.
type authority struct {
	certificate *x509.Certificate
	key         crypto.Signer
	// bundle is its ca.crt, which may list other authorities after it.
	bundle []byte
}

// openAuthority reads the authority in dir. It makes a new one only if dir has no certificate that could depend on an old
// one.
func openAuthority(dir string) (ca *authority, err error) {
	certPath := filepath.Join(dir, caFile)
	if _, err := os.Stat(certPath); err != nil {
		if signed, _ := fs.Glob(os.DirFS(dir), "*/"+certFile); len(signed) > 0 {
			return nil, fmt.Errorf("%w: %s holds certificates, but not their authority; put %s and %s back, or choose another directory",
				ErrOrder, dir, caFile, caKeyFile)
		}
	}
	ca = &authority{}
	ca.certificate, ca.key, err = openPair(certPath, filepath.Join(dir, caKeyFile))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrOrder, err)
	}
	if ca.certificate == nil {
		// The name tells one cluster's authority from another's in a message.
		template := newTemplate("shardd CA "+rand.Text()[:8], authorityLifetime)
		template.IsCA, template.MaxPathLenZero = true, true
		template.KeyUsage = x509.KeyUsageCertSign | x509.KeyUsageCRLSign
		ca.certificate, err = sign(certPath, template, ca.key, &authority{certificate: template, key: ca.key})
		if err != nil {
			return nil, err
		}
	}
	if err := checkDates(certPath, ca.certificate); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrOrder, err)
	}
	bundle, err := readPEM(certPath)
	ca.bundle = []byte(bundle)
	return ca, err
}

func newTemplate(name string, lifetime time.Duration) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(lifetime),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature,
	}
}

// holderTemplate describes a user's or a node's certificate. Only a node's is valid for a server, so that no TLS library
// takes a user for a node.
func holderTemplate(user string, hosts []string, lifetime time.Duration) *x509.Certificate {
	template := newTemplate(user, lifetime)
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	if user == meta.NodeUser {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

// sign writes a certificate, which ends no later than its authority.
func sign(path string, template *x509.Certificate, key crypto.Signer, ca *authority) (*x509.Certificate, error) {
	template.NotAfter = soonestEnd([]*x509.Certificate{template, ca.certificate})
	der, err := x509.CreateCertificate(rand.Reader, template, ca.certificate, key.Public(), ca.key)
	if err != nil {
		return nil, fmt.Errorf("sign %s: %w", path, err)
	}
	if err := replaceFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})); err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// openPair reads a certificate and its key. If there is no certificate it gives nil, and a key that may be new.
func openPair(certPath, keyPath string) (*x509.Certificate, crypto.Signer, error) {
	cert, err := readPEM(certPath)
	if errors.Is(err, fs.ErrNotExist) {
		key, err := openKey(keyPath)
		return nil, key, err
	}
	if err != nil {
		return nil, nil, err
	}
	key, err := readPEM(keyPath)
	if err != nil {
		return nil, nil, fmt.Errorf("%s is there without its key: %w", certPath, err)
	}
	pair, err := parsePair(cert, key)
	if err != nil {
		return nil, nil, fmt.Errorf("%s does not hold the private key of %s: %w", keyPath, certPath, err)
	}
	return pair.Leaf, pair.PrivateKey.(crypto.Signer), nil
}

// openKey makes a key unless there is one, and gives whichever is on the disk.
func openKey(path string) (crypto.Signer, error) {
	fresh, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(fresh)
	if err != nil {
		return nil, err
	}
	// Unlike a rename, a link fails if the file exists.
	if err := place(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600, os.Link); !errors.Is(err, fs.ErrExist) {
		return fresh, err
	}
	text, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode([]byte(text)); block != nil {
		if key, err := x509.ParsePKCS8PrivateKey(block.Bytes); err == nil {
			if signer, ok := key.(crypto.Signer); ok {
				return signer, nil
			}
		}
	}
	return nil, fmt.Errorf("%s is not a private key in PKCS #8 form; move it away to have a new one made", path)
}

func replaceFile(path string, data []byte) error { return place(path, data, 0o644, os.Rename) }

// place writes and syncs a temporary file, and then has move put it at path, so that the file appears whole.
func place(path string, data []byte, mode fs.FileMode, move func(from, to string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".draft-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(data)
	if err := errors.Join(err, draft.Chmod(mode), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return move(draft.Name(), path)
}
