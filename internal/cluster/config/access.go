package config

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// maxGrantBytes keeps the record small enough to pass between nodes in one frame. It holds some 30,000 typical grants.
const maxGrantBytes = 1 << 20

// compareGrants is the order of the grants in the record.
func compareGrants(a, b *api.Grant) int {
	return cmp.Or(cmp.Compare(a.User, b.User), bytes.Compare(a.Prefix, b.Prefix), cmp.Compare(a.Right, b.Right))
}

// Grant adds a grant, unless the record has it. It reinstates one that is withheld, and never withholds one that is in force.
func Grant(grant *api.Grant) Edit {
	return func(record *wire.Cluster) error {
		at, found := slices.BinarySearchFunc(record.Grants, grant, compareGrants)
		if found {
			record.Grants[at].Withheld = record.Grants[at].Withheld && grant.Withheld
			return nil
		}
		record.Grants = slices.Insert(record.Grants, at,
			&api.Grant{User: grant.User, Right: grant.Right, Prefix: grant.Prefix, Withheld: grant.Withheld})
		if (&wire.Cluster{Grants: record.Grants}).SizeVT() > maxGrantBytes {
			return fmt.Errorf("the cluster's %d grants fill the 1 MiB that they may take; revoke some, or grant shorter prefixes",
				len(record.Grants)-1)
		}
		return nil
	}
}

// Revoke removes all of a user's grants that give a right on a prefix or on keys within it, and lists them in removed. It
// refuses if a grant on a shorter prefix would leave the user with the right.
func Revoke(unwanted *api.Grant, removed *[]*api.Grant) Edit {
	return func(record *wire.Cluster) error {
		var kept []*api.Grant
		*removed = nil
		for _, grant := range record.Grants {
			gives := grant.User == unwanted.User && grant.Right >= unwanted.Right
			switch {
			case gives && bytes.HasPrefix(grant.Prefix, unwanted.Prefix):
				*removed = append(*removed, grant)
			case gives && bytes.HasPrefix(unwanted.Prefix, grant.Prefix):
				return fmt.Errorf("the user %q would keep that right through the wider grant of %s on %s; "+
					"revoke that one, and grant what should remain",
					grant.User, meta.RightName(grant.Right), meta.Prefix(string(grant.Prefix)).Words())
			default:
				kept = append(kept, grant)
			}
		}
		record.Grants = kept
		return nil
	}
}

// Reinstate puts some users' withheld grants in force, and lists them in reinstated.
func Reinstate(users []string, reinstated *[]*api.Grant) Edit {
	sorted := slices.Sorted(slices.Values(users))
	return func(record *wire.Cluster) error {
		*reinstated = nil
		for _, grant := range record.Grants {
			if _, named := slices.BinarySearch(sorted, grant.User); named && grant.Withheld {
				grant.Withheld = false
				*reinstated = append(*reinstated, grant)
			}
		}
		return nil
	}
}

// maxBars keeps the record small enough to pass between nodes in one frame.
const maxBars = 4096

// Bar shuts a certificate out. callers is the certificate of the admin who asks, which must stay usable, even if two
// admins bar each other's at once.
func Bar(certificate *api.Certificate, callers meta.Fingerprint) Edit {
	return func(record *wire.Cluster) error {
		key := meta.Fingerprint(certificate.Fingerprint)
		at, barred := record.FindBar(key)
		switch {
		case key == callers:
			return errors.New("that is the certificate with which this call is made; " +
				"make a new one with `shardctl certs create`, and call with that")
		case record.Bars(callers):
			return errors.New("the certificate with which this call is made has just been barred")
		case barred:
			return nil
		case len(record.Barred) >= maxBars:
			return fmt.Errorf("%d certificates are barred, which is the limit; unbar those that have expired, or replace the authority", maxBars)
		}
		record.Barred = slices.Insert(record.Barred, at, &api.Certificate{Fingerprint: certificate.Fingerprint, User: certificate.User})
		return nil
	}
}

// Unbar lets a certificate in again, and says whether it was barred.
func Unbar(key meta.Fingerprint, wasBarred *bool) Edit {
	return func(record *wire.Cluster) error {
		at, barred := record.FindBar(key)
		*wasBarred = barred
		if barred {
			record.Barred = slices.Delete(record.Barred, at, at+1)
		}
		return nil
	}
}

// CheckUnused fails if a reachable active member uses a certificate, since to bar it would cut that member off.
func CheckUnused(ctx context.Context, view *peer.View, pool *peer.Pool, key meta.Fingerprint) error {
	ctx, cancel := rpc.WithTimeoutAtMost(ctx, broadcastTimeout)
	defer cancel()
	var calls errgroup.Group
	for _, id := range view.Serving() {
		if view.State(id) != wire.Member_ACTIVE {
			continue
		}
		calls.Go(func() error {
			answer, _ := pool.Peer(view.Target(id, peer.Control)).Compare(ctx, &wire.CompareRequest{Revision: int64(meta.Newest)})
			if meta.Fingerprint(answer.GetFingerprint()) == key {
				return fmt.Errorf("%v is using that certificate; first give it another, "+
					"made with `shardctl certs create DIR --node NAME`, or decommission it", id)
			}
			return nil
		})
	}
	return calls.Wait()
}
