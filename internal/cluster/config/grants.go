package config

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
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
