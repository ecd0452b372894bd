package sim

import (
	"cmp"
	"maps"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// ledger is every version of a user's key that any disk has ever been given, each key's in order of revision.
// Only committed writes are applied, so this is the truth that scans and acknowledgements are held to.
type ledger map[string][]version

func (l ledger) search(key string, revision meta.Revision) (int, bool) {
	return slices.BinarySearchFunc(l[key], revision, func(v version, r meta.Revision) int { return cmp.Compare(v.revision, r) })
}

func (l ledger) record(v version) {
	i, found := l.search(v.key, v.revision)
	if !found {
		l[v.key] = slices.Insert(l[v.key], i, v)
	} else if l[v.key][i] != v {
		failf("one revision has two versions: %v and %v", l[v.key][i], v)
	}
}

// asOf is the version in force at a revision; a deleted one if there is none.
func (l ledger) asOf(key string, revision meta.Revision) version {
	if above, _ := l.search(key, revision+1); above > 0 {
		return l[key][above-1]
	}
	return version{key: key, deleted: true}
}

// readable lists what reads between two revisions can see of some keys: in order of key, and the newest first.
// Each key has a last revision of its own.
func (l ledger) readable(keys meta.Range, gcThreshold meta.Revision, newest func(key string) meta.Revision) (names []versionName) {
	for _, key := range slices.Sorted(maps.Keys(l)) {
		if !keys.Contains(key) {
			continue
		}
		above, _ := l.search(key, newest(key)+1)
		for _, v := range slices.Backward(l[key][:above]) {
			if v.revision > gcThreshold || !v.deleted {
				names = append(names, versionName{key, v.revision})
			}
			if v.revision <= gcThreshold {
				break
			}
		}
	}
	return names
}

// between lists the changes to some keys after one revision and through another, by revision and then by key.
func (l ledger) between(keys meta.Range, after, through meta.Revision) (changes []version) {
	for key, versions := range l {
		if keys.Contains(key) && after < through {
			first, _ := l.search(key, after+1)
			end, _ := l.search(key, through+1)
			changes = append(changes, versions[first:end]...)
		}
	}
	slices.SortFunc(changes, func(a, b version) int { return cmp.Or(cmp.Compare(a.revision, b.revision), cmp.Compare(a.key, b.key)) })
	return changes
}

// newest is the revision of the last change to some keys, or 0.
func (l ledger) newest(keys meta.Range) (revision meta.Revision) {
	for key, versions := range l {
		if keys.Contains(key) {
			revision = max(revision, versions[len(versions)-1].revision)
		}
	}
	return revision
}
