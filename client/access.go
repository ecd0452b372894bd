package client

import (
	"context"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Right is what a user may do. Each includes those before it. As text it is read, write or admin.
type Right int

const (
	// RightRead allows gets, scans, watches and conditions.
	RightRead = Right(api.Right_READ)
	// RightWrite also allows puts, deletes, adds, renewals and locks.
	RightWrite = Right(api.Right_WRITE)
	// RightAdmin allows everything, on every key and through [Admin]. It takes no prefix.
	RightAdmin = Right(api.Right_ADMIN)
)

func (r Right) String() string { return meta.RightName(api.Right(r)) }

// MarshalText gives the right's name.
func (r Right) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads a right's name. Any other text is [ErrInvalid].
func (r *Right) UnmarshalText(name []byte) error {
	right, err := kv.ParseRight(string(name))
	if err == nil {
		*r = Right(right)
	}
	return err
}

// Grant gives a user a right on the keys that begin with a prefix. Nodes that run without certificates keep grants,
// and enforce none.
type Grant struct {
	// User is the common name in a certificate.
	User  string
	Right Right
	// Prefix is empty for all keys.
	Prefix string
}

func (g Grant) proto() *api.Grant {
	return &api.Grant{User: g.User, Right: api.Right(g.Right), Prefix: []byte(g.Prefix)}
}

// grantsOf converts the grants that a call has returned, unless the call has failed.
func grantsOf(grants []*api.Grant, err error) ([]Grant, error) {
	return convertAll(grants, err, func(g *api.Grant) Grant {
		return Grant{User: g.User, Right: Right(g.Right), Prefix: string(g.Prefix)}
	})
}

// Grants lists them all, by user, prefix and right, and so also those that [Admin.Withheld] lists. While the system shard
// is down it gives the copy that some node keeps.
func (a *Admin) Grants(ctx context.Context) ([]Grant, error) {
	return grantsOf(a.conn.Admin.Grants(ctx))
}

// Withheld lists the grants that give nothing for now. A restore or a recovery has brought them back from a past in
// which they were in force, and could not tell whether they were revoked afterwards.
func (a *Admin) Withheld(ctx context.Context) ([]Grant, error) {
	return grantsOf(a.conn.Admin.Withheld(ctx))
}

// Reinstate puts some users' withheld grants in force, and lists them. [Admin.Revoke] drops those that are not wanted.
func (a *Admin) Reinstate(ctx context.Context, users ...string) ([]Grant, error) {
	for _, user := range users {
		if err := meta.CheckUser(user); err != nil {
			return nil, fmt.Errorf("reinstate: %w: %w", ErrInvalid, err)
		}
	}
	response, err := kv.Order(ctx, a.conn.Admin, kv.Once, api.AdminClient.Reinstate, &api.ReinstateRequest{Users: users})
	return grantsOf(response.GetReinstated(), kv.Prefixed("reinstate", err))
}

// Grant adds a grant, and returns once every node within reach honours it. One that exists is no error, and one that
// is withheld is reinstated.
//
// It is [ErrInvalid] for the built-in users, node and root, who have every right.
func (a *Admin) Grant(ctx context.Context, grant Grant) error {
	return kv.Prefixed("grant", a.conn.Admin.Grant(ctx, grant.proto()))
}

// Revocation is what came of [Admin.Revoke] or [Admin.Bar].
type Revocation struct {
	// Removed is empty if the user had no such grant, and after a bar.
	Removed []Grant
	// Unconfirmed is the nodes that are down or out of reach. Each serves no user but root until it has caught up.
	Unconfirmed []NodeID
	// Pending says that the change is stored, but that those nodes may still serve by the old rights: they are half of
	// the cluster as it is or once may have been, or the context left no time to wait for them.
	// Repeat the call until it is false.
	Pending bool
}

// Revoke leaves a user without a right on a prefix, by removing the grants of that right or a higher one that lie
// within the prefix. So [RightRead] with no prefix removes them all. It returns once every node refuses
// the user's further calls; their watches then end with [ErrPermission].
//
// It is [ErrInvalid] if a wider grant would still give the right there.
func (a *Admin) Revoke(ctx context.Context, grant Grant) (Revocation, error) {
	if err := meta.CheckGrant(grant.proto()); err != nil {
		return Revocation{}, fmt.Errorf("revoke: %w: %w", ErrInvalid, err)
	}
	response, err := kv.Order(ctx, a.conn.Admin, kv.Once, api.AdminClient.Revoke, &api.RevokeRequest{Grant: grant.proto()})
	removed, err := grantsOf(response.GetRemoved(), kv.Prefixed("revoke", err))
	unconfirmed := meta.Convert[NodeID](response.GetUnconfirmed())
	return Revocation{Removed: removed, Unconfirmed: unconfirmed, Pending: response.GetPending()}, err
}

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
	request := &api.UnbarRequest{Fingerprint: certificate.Fingerprint}
	response, err := kv.Order(ctx, a.conn.Admin, kv.Once, api.AdminClient.Unbar, request)
	return response.GetWasBarred(), kv.Prefixed("unbar", err)
}
