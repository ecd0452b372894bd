package client

import (
	"context"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Certificate is known by its key, so it stays the same when it is renewed.
type Certificate struct {
	// Fingerprint is the SHA-256 of the DER form of its SubjectPublicKeyInfo, in lowercase hex.
	Fingerprint string
	// User is its common name. It is only for people to read, and may be empty.
	User string
}

// ReadCertificate reads one from a PEM file, or from the tls.crt of a directory. Any failure is [ErrInvalid].
func ReadCertificate(path string) (Certificate, error) {
	key, user, err := certs.Identify(path)
	if err != nil {
		return Certificate{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return Certificate{Fingerprint: string(key), User: user}, nil
}

// Bars lists the barred certificates. While the system shard is down it gives the copy that some node keeps.
func (a *Admin) Bars(ctx context.Context) ([]Certificate, error) {
	response, err := kv.Ask(ctx, a.conn.Admin, api.AdminClient.Bars, &api.BarsRequest{})
	return convertAll(response.GetBarred(), kv.Prefixed("list the bars", err), func(c *api.Certificate) Certificate {
		return Certificate{Fingerprint: c.Fingerprint, User: c.User}
	})
}

// Bar shuts out whoever holds a certificate's key, be it a user's, root's or a node's, and closes their connections.
// It returns as [Admin.Revoke] does. The user keeps their grants, for a certificate with a new key.
//
// It is [ErrInvalid] for this client's own certificate, and for one that an active node is using.
func (a *Admin) Bar(ctx context.Context, certificate Certificate) (Revocation, error) {
	response, err := a.conn.Admin.Bar(ctx, &api.Certificate{Fingerprint: certificate.Fingerprint, User: certificate.User})
	if err != nil {
		return Revocation{}, fmt.Errorf("bar: %w", err)
	}
	return Revocation{Unconfirmed: meta.Convert[NodeID](response.Unconfirmed), Pending: response.Pending}, nil
}

// Unbar lets a certificate in again, and reports whether it was barred.
func (a *Admin) Unbar(ctx context.Context, certificate Certificate) (wasBarred bool, err error) {
	if err := meta.Fingerprint(certificate.Fingerprint).Check(); err != nil {
		return false, fmt.Errorf("unbar: %w: %w", ErrInvalid, err)
	}
	response, err := kv.Order(ctx, a.conn.Admin, kv.Once, api.AdminClient.Unbar, &api.UnbarRequest{Fingerprint: certificate.Fingerprint})
	return response.GetWasBarred(), kv.Prefixed("unbar", err)
}
