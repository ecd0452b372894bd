package certs

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// Bars tells whether a certificate is barred, and gives a channel that is closed when that may have changed.
type Bars func(meta.Fingerprint) (barred bool, outdated <-chan struct{})

// EnforceBars makes a node refuse a barred certificate at the other end of any connection, and close the open connections
// that have one. It must be called before the directory is used.
func (d *Dir) EnforceBars(bars Bars) {
	if d != nil {
		d.bars = bars
	}
}

// Fingerprint is the fingerprint of the directory's own certificate, or empty without TLS.
func (d *Dir) Fingerprint() meta.Fingerprint {
	if d == nil {
		return ""
	}
	return fingerprintOf(d.keyring(0).own.Leaf)
}

// fingerprintOf hashes a certificate's public key alone, since it is the key that leaks, and a renewal keeps the key.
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
		return "", "", fmt.Errorf("%s is an authority's certificate, and not a holder's; to be rid of an authority, remove it from every %s",
			path, caFile)
	}
	return fingerprintOf(chain[0]), chain[0].Subject.CommonName, nil
}

// Barred is the error for a user whose certificate is barred.
func Barred(user string) error {
	return fmt.Errorf("the certificate of %.64q is barred from this cluster; its holder needs one with a new key", user)
}

// checkBar returns Barred if a certificate is barred.
func (d *Dir) checkBar(user string, key meta.Fingerprint) error {
	if d.bars == nil {
		return nil
	}
	if barred, _ := d.bars(key); barred {
		return Barred(user)
	}
	return nil
}

// review checks the certificate of an open connection with judge: now, whenever the bars change, and at intervals. It
// returns the first refusal, or nil once the connection is closed.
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

// closeWhenBarred closes a connection to a node if that node's certificate comes to be barred. A client knows of no bars.
func (d *Dir) closeWhenBarred(conn rawCloser, key meta.Fingerprint) net.Conn {
	if d.bars == nil {
		return conn
	}
	open, closed := context.WithCancel(context.Background())
	go func() {
		defer conn.Close()
		_ = d.review(open, key, func() error { return d.checkBar(meta.NodeUser, key) }) // The redial reports it.
	}()
	return reviewed{rawCloser: conn, closed: closed}
}
