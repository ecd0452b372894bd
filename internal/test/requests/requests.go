// Package requests builds the requests of the Batch service for tests.
package requests

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Writes returns a request for some writes, in a session whose id is all zeros.
func Writes(batch ...*api.Write) *api.Request {
	return &api.Request{Op: &api.Request_Writes{Writes: &api.Writes{Session: make([]byte, len(meta.SessionID{})), Writes: batch}}}
}

// Gets returns a request for the newest values of some keys.
func Gets(keys ...[]byte) *api.Request {
	return &api.Request{Op: &api.Request_Gets{Gets: &api.Gets{Keys: keys}}}
}

// Scan returns a request for one page of a scan.
func Scan(page *api.ScanPage) *api.Request { return &api.Request{Op: &api.Request_Scan{Scan: page}} }

// Split returns a request to start a shard at each key.
func Split(keys ...[]byte) *api.Request {
	return &api.Request{Op: &api.Request_Split{Split: &api.Split{Keys: keys}}}
}

// Merge returns a request to merge the two shards that meet at key.
func Merge(key string) *api.Request {
	return &api.Request{Op: &api.Request_Merge{Merge: &api.Merge{Key: []byte(key)}}}
}
