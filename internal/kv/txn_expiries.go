package kv

import "github.com/shardd/shardd/api"

// expiriesRead has the expiry of each key that a transaction has read. A renewal changes no revision, so the conditions on
// revisions would miss one, and a transaction that decides by a key's expiry could delete a key that has just been renewed.
type expiriesRead map[string]expiryRead

type expiryRead struct{ revision, expires int64 }

// record takes a stored row. It keeps a key's first expiry, so that a renewal between two reads is a conflict too.
func (e *expiriesRead) record(row *api.KeyValue) {
	if row.Expires == 0 {
		return
	}
	if *e == nil {
		*e = expiriesRead{}
	}
	if _, recorded := (*e)[string(row.Key)]; !recorded {
		(*e)[string(row.Key)] = expiryRead{revision: row.Revision, expires: row.Expires}
	}
}

// addConditions makes a transaction commit only if no key that it got, or scanned and writes, has been renewed since it
// was read. The other rows of a scan are left out, because among thousands of leases some are always being renewed.
func (e expiriesRead) addConditions(t *api.Transaction) {
	if len(e) == 0 {
		return
	}
	for _, c := range t.Conditions {
		c.Expires = e[string(c.Key)].expires
		delete(e, string(c.Key))
	}
	for _, op := range t.Then {
		if read, scanned := e[string(op.Key)]; scanned {
			t.Conditions = append(t.Conditions, &api.Condition{Key: op.Key, Revision: &read.revision, Expires: read.expires})
			delete(e, string(op.Key))
		}
	}
}
