package shard

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/store"
)

const (
	// No key gets more grace than its time to live, taken within these bounds.
	minGrace = 2 * time.Second
	maxGrace = 10 * time.Second
	// graceFactor times an outage's length is its grace. Were each to get the longest, a hiccup every few seconds would
	// keep every key for ever.
	graceFactor = 2
)

// Grace is the time after an outage that holders have to renew their keys. The zero value is none.
type Grace struct{ from, until meta.Revision }

// After adds an outage, during which no earlier grace was used up. One whose length is not known began at 0.
func (g Grace) After(began, ended meta.Revision) Grace {
	unused := g.until - max(began, g.from)
	return Grace{from: ended, until: min(ended+max(unused, graceFactor*(ended-began)), ended.Add(maxGrace))}
}

// Join spares every key that either does.
func (g Grace) Join(other Grace) Grace {
	return Grace{from: max(g.from, other.from), until: max(g.until, other.until)}
}

// spares reports whether a key's holder has had too little time to renew it.
func (g Grace) spares(v store.Version, now meta.Revision) bool {
	renewed := v.Expires.Add(-v.TTL)
	return renewed < g.from && now < min(g.until, g.from.Add(max(v.TTL, minGrace)))
}
