package client

import (
	"github.com/shardd/shardd/api"
)

// expiries is those that a transaction's function was shown, by key. A renewal changes no revision, so the conditions
// on revisions would miss one, and a function that decides by KV.Expires could delete a key that has just been renewed.
type expiries map[string]shownExpiry

type shownExpiry struct{ revision, expires int64 }

// note takes a stored row. It keeps a key's first expiry, so a renewal between two reads is a conflict too.
func (e *expiries) note(row *api.KeyValue) {
	if row.Expires == 0 {
		return
	}
	if *e == nil {
		*e = expiries{}
	}
	if _, noted := (*e)[string(row.Key)]; !noted {
		(*e)[string(row.Key)] = shownExpiry{revision: row.Revision, expires: row.Expires}
	}
}

// guard has a transaction commit only if no key that it got or writes has been renewed since it was shown.
// The other rows of a scan are left out: among thousands of leases, some are always being renewed.
func (e expiries) guard(t *api.Transaction) {
	if len(e) == 0 {
		return
	}
	for _, c := range t.Conditions {
		c.Expires = e[string(c.Key)].expires
		delete(e, string(c.Key))
	}
	for _, op := range t.Then {
		if shown, scanned := e[string(op.Key)]; scanned {
			t.Conditions = append(t.Conditions, &api.Condition{Key: op.Key, Revision: &shown.revision, Expires: shown.expires})
			delete(e, string(op.Key))
		}
	}
}
