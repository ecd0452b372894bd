package certs

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// verifyNode checks that a chain is a node's. The check of the name keeps a user from posing as a node, whatever key
// usages the authority has allowed them. whose names the certificate in an error.
func (k *keyring) verifyNode(whose string, chain []*x509.Certificate) error {
	if name := chain[0].Subject.CommonName; name != meta.NodeUser {
		return fmt.Errorf("%s is for the user %.64q, and a node's has the common name %q", whose, name, meta.NodeUser)
	}
	_, err := k.verify(whose, chain, x509.ExtKeyUsageServerAuth)
	return err
}

// verifyCaller checks that a chain is valid for a caller, and says until when that verdict holds.
func (k *keyring) verifyCaller(whose string, chain []*x509.Certificate) (until time.Time, err error) {
	path, err := k.verify(whose, chain, x509.ExtKeyUsageClientAuth)
	if err != nil {
		return until, err
	}
	if err := meta.CheckUser(chain[0].Subject.CommonName); err != nil {
		return until, fmt.Errorf("%s needs its user as the common name: %w", whose, err)
	}
	return soonestEnd(path), nil
}

var usageNames = map[x509.ExtKeyUsage]string{x509.ExtKeyUsageServerAuth: "serverAuth", x509.ExtKeyUsageClientAuth: "clientAuth"}

// verify gives the path from a chain's first certificate to an authority, or the cause for which there is none.
func (k *keyring) verify(whose string, chain []*x509.Certificate, usage x509.ExtKeyUsage) ([]*x509.Certificate, error) {
	leaf := chain[0]
	if err := checkDates(whose, leaf); err != nil {
		return nil, err
	}
	options := x509.VerifyOptions{Roots: k.roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	paths, err := leaf.Verify(options)
	switch invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err); {
	case err == nil:
		return paths[0], nil
	case isInvalid && invalid.Reason == x509.Expired:
		if err := checkDates("the authority behind "+whose, invalid.Cert); err != nil {
			return nil, err
		}
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		return nil, fmt.Errorf("%s lacks the extended key usage %s; a node's needs serverAuth and clientAuth, and a user's clientAuth",
			whose, usageNames[usage])
	case errors.As(err, &x509.UnknownAuthorityError{}):
		return nil, fmt.Errorf("%s is signed by an unknown authority (%.64q), which is not in %s; both ends need certificates from the same one",
			whose, leaf.Issuer.CommonName, caFile)
	}
	return nil, fmt.Errorf("%s is not valid: %w", whose, err)
}

// ErrDates marks a certificate that has expired or is not valid yet, by this machine's clock.
var ErrDates = errors.New("a certificate is outside its dates")

// datesError is an ErrDates that adds nothing to its cause's message.
type datesError struct{ error }

func (datesError) Unwrap() error { return ErrDates }

func checkDates(whose string, certificate *x509.Certificate) error {
	switch now := time.Now(); {
	case now.After(certificate.NotAfter):
		return datesError{fmt.Errorf("%s expired at %s; renew it", whose, certificate.NotAfter.Format(time.RFC3339))}
	case now.Before(certificate.NotBefore):
		return datesError{fmt.Errorf("%s is not valid yet, and starts at %s; check the clocks",
			whose, certificate.NotBefore.Format(time.RFC3339))}
	}
	return nil
}

// soonestEnd is when the first of some certificates expires.
func soonestEnd(path []*x509.Certificate) time.Time {
	return slices.MinFunc(path, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}
