package certs

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// The files of a directory.
const (
	caFile   = "ca.crt"
	certFile = "tls.crt"
	keyFile  = "tls.key"
)

// files is what a directory held at one time.
type files struct{ ca, cert, key string }

// keyring is the files, parsed. It is immutable.
type keyring struct {
	files files
	roots *x509.CertPool
	own   tls.Certificate
	// chain is the holder's certificate, and then any intermediate ones.
	chain  []*x509.Certificate
	expiry time.Time
}

// readFiles reads the three files, and stops at the first error.
func readFiles(dir string) (f files, err error) {
	read := func(name string) (text string) {
		if err == nil {
			text, err = readPEM(filepath.Join(dir, name))
		}
		return text
	}
	f = files{ca: read(caFile), cert: read(certFile), key: read(keyFile)}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		err = fmt.Errorf("%w; a directory of certificates holds %s, %s and %s, like DIR/node and DIR/root after `shardctl certs create DIR`",
			err, caFile, certFile, keyFile)
	}
	return f, err
}

// readPEM reads a file without its byte order marks, of which a bundle that was joined from several files may have
// several.
func readPEM(path string) (string, error) {
	data, err := os.ReadFile(path)
	return strings.ReplaceAll(string(data), "\ufeff", ""), err
}

// parse makes a keyring of the files. dir is only for the error messages.
func (f files) parse(dir string) (*keyring, error) {
	authorities, err := parseCertificates(filepath.Join(dir, caFile), f.ca)
	if err != nil {
		return nil, err
	}
	ring := &keyring{files: f, roots: x509.NewCertPool()}
	for _, authority := range authorities {
		ring.roots.AddCert(authority)
	}
	ring.chain, err = parseCertificates(filepath.Join(dir, certFile), f.cert)
	if err != nil {
		return nil, err
	}
	ring.own, err = parsePair(f.cert, f.key)
	if err != nil {
		return nil, fmt.Errorf("%s does not hold the private key of %s: %w", filepath.Join(dir, keyFile), certFile, err)
	}
	ring.expiry = ring.own.Leaf.NotAfter
	if path, err := ring.verify("", ring.chain, x509.ExtKeyUsageAny); err == nil {
		ring.expiry = soonestEnd(path)
	}
	return ring, nil
}

// parsePair parses a certificate with its private key. The errors quote nothing from the key's file.
func parsePair(cert, key string) (tls.Certificate, error) {
	if strings.Contains(key, "ENCRYPTED") {
		return tls.Certificate{}, errors.New("it is encrypted; store it without a passphrase")
	}
	if block, _ := pem.Decode([]byte(key)); block == nil {
		return tls.Certificate{}, errors.New("it is not PEM, or is cut short")
	}
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err != nil {
		return pair, errors.New("the two do not match")
	}
	return pair, nil
}

// parseCertificates refuses a file with any damaged certificate, where the standard library would skip that one.
func parseCertificates(path, text string) (certificates []*x509.Certificate, err error) {
	blocks := 0
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		blocks++
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s holds a damaged certificate: %w", path, err)
		}
		certificates = append(certificates, certificate)
	}
	switch {
	case blocks < strings.Count(text, "-----BEGIN"):
		return nil, fmt.Errorf("%s is damaged or cut short", path)
	case len(certificates) == 0:
		return nil, fmt.Errorf("%s holds no certificate in PEM form", path)
	}
	return certificates, nil
}
