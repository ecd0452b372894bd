package certs

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// Bars tells whether a certificate is barred, and gives a channel that is closed when that may have changed.
type Bars func(meta.Fingerprint) (barred bool, outdated <-chan struct{})

// EnforceBars makes a node refuse barred certificates at the other end of any connection, and close the connections that
// have one. It must be called before the directory is used.
func (d *Dir) EnforceBars(bars Bars) {
	if d != nil {
		d.bars = bars
	}
}

// Fingerprint is that of the certificate in the directory, or empty without TLS.
func (d *Dir) Fingerprint() meta.Fingerprint {
	if d == nil {
		return ""
	}
	return fingerprintOf(d.keyring(0).own.Leaf)
}

// fingerprintOf goes by the key alone. That is what leaks, and a renewal keeps it.
func fingerprintOf(certificate *x509.Certificate) meta.Fingerprint {
	sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	return meta.Fingerprint(hex.EncodeToString(sum[:]))
}

// Identify reads a holder's certificate from a PEM file, or from the tls.crt of a directory.
func Identify(path string) (key meta.Fingerprint, user string, err error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, certFile)
	}
	text, err := readPEM(path)
	if err != nil {
		return "", "", err
	}
	chain, err := parseCertificates(path, text)
	if err != nil {
		return "", "", err
	}
	if chain[0].IsCA {
		return "", "", fmt.Errorf("%s is an authority's certificate, and not a holder's; to be rid of an authority, remove it from every %s", path, caFile)
	}
	return fingerprintOf(chain[0]), chain[0].Subject.CommonName, nil
}

// Barred is the error for a user's certificate that is.
func Barred(user string) error {
	return fmt.Errorf("the certificate of %.64q is barred from this cluster; its holder needs one with a new key", user)
}

func (d *Dir) checkBar(user string, key meta.Fingerprint) error {
	if d.bars == nil {
		return nil
	}
	if barred, _ := d.bars(key); barred {
		return Barred(user)
	}
	return nil
}

// review judges the certificate of an open connection now, whenever the bars change, and at intervals. It gives the
// first refusal, or nil once the connection is closed.
func (d *Dir) review(open context.Context, key meta.Fingerprint, judge func() error) error {
	for {
		var outdated <-chan struct{}
		if d.bars != nil {
			_, outdated = d.bars(key)
		}
		if refusal := judge(); refusal != nil {
			return refusal
		}
		select {
		case <-outdated:
		case <-time.After(reviewEvery):
		case <-open.Done():
			return nil
		}
	}
}

// closeWhenBarred watches a connection that a node has made to another.
func (d *Dir) closeWhenBarred(conn rawCloser, key meta.Fingerprint) reviewed {
	open, closed := context.WithCancel(context.Background())
	go func() {
		defer conn.Close()
		_ = d.review(open, key, func() error { return d.checkBar(meta.NodeUser, key) }) // The redial reports it.
	}()
	return reviewed{rawCloser: conn, closed: closed}
}
