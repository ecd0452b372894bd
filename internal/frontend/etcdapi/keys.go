package etcdapi

import (
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// noBound is the range_end of a range that goes on to the last key.
const noBound = "\x00"

// rangeOf gives the keys that a request's key and range_end name. The range is empty if its end is not above its start.
func rangeOf(key, end []byte) meta.Range {
	switch string(end) {
	case "":
		return meta.Only(string(key))
	case noBound:
		return meta.Range{Start: string(key)}
	}
	return meta.Range{Start: string(key), End: string(end)}
}

// keyValueOf translates a row. It returns nil for nil.
func keyValueOf(row *api.KeyValue) *mvccpb.KeyValue {
	if row == nil {
		return nil
	}
	return &mvccpb.KeyValue{
		Key: row.Key, Value: row.Value, CreateRevision: row.CreateRevision, ModRevision: row.Revision, Version: row.Version, Lease: row.Lease,
	}
}
