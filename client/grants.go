package client

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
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
	for right := RightRead; right <= RightAdmin; right++ {
		if right.String() == string(name) {
			*r = right
			return nil
		}
	}
	return fmt.Errorf("%w: there is no right %q; the rights are read, write and admin", ErrInvalid, name)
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

func grantsOf(sent []*api.Grant) []Grant {
	grants := make([]Grant, len(sent))
	for i, g := range sent {
		grants[i] = Grant{User: g.User, Right: Right(g.Right), Prefix: string(g.Prefix)}
	}
	return grants
}

// Grants lists them all, by user, prefix and right, and so also those that [Admin.Withheld] lists. While the system shard
// is down it gives the copy that some node keeps.
func (a *Admin) Grants(ctx context.Context) ([]Grant, error) {
	response, err := a.conn.Grants(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the grants: %w", err)
	}
	return grantsOf(response.Grants), nil
}

// Withheld lists the grants that give nothing for now. A restore or a recovery has brought them back from a past in
// which they were in force, and could not tell whether they were revoked afterwards.
func (a *Admin) Withheld(ctx context.Context) ([]Grant, error) {
	response, err := a.conn.Grants(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the withheld grants: %w", err)
	}
	return grantsOf(slices.DeleteFunc(response.Grants, func(g *api.Grant) bool { return !g.Withheld })), nil
}

// Reinstate puts some users' withheld grants in force, and lists them. [Admin.Revoke] drops those that are not wanted.
func (a *Admin) Reinstate(ctx context.Context, users ...string) ([]Grant, error) {
	response, err := a.conn.Reinstate(ctx, users)
	if err != nil {
		return nil, fmt.Errorf("reinstate: %w", err)
	}
	return grantsOf(response.Reinstated), nil
}

// Grant adds a grant, and returns once every node within reach honours it. One that exists is no error, and one that
// is withheld is reinstated.
//
// It is [ErrInvalid] for the built-in users, node and root, who have every right.
func (a *Admin) Grant(ctx context.Context, grant Grant) error {
	if err := a.conn.Grant(ctx, grant.proto()); err != nil {
		return fmt.Errorf("grant: %w", err)
	}
	return nil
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
	response, err := a.conn.Revoke(ctx, grant.proto())
	if err != nil {
		return Revocation{}, fmt.Errorf("revoke: %w", err)
	}
	return Revocation{Removed: grantsOf(response.Removed), Unconfirmed: meta.Convert[NodeID](response.Unconfirmed), Pending: response.Pending}, nil
}
