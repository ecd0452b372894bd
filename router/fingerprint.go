package router

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"

	"github.com/shardd/shardd/api"
)

var errReusedID = errors.New("the request id was used for a different write, and this one was not applied; " +
	"give each write an id of its own")

// Fingerprint tells a write that is sent again from another with the same key and request id. It is 0 without an id.
// The hash is worked out once and kept, so a driver can have that done before it takes the dispatcher's lock.
//
// Dedup records store the fingerprint, so it must come out the same in every release. That is why the fields are hashed
// one by one, and not in their protobuf encoding, which is free to vary.
func (c *Change) Fingerprint() uint64 {
	if c.RequestID != "" && c.fingerprint == 0 {
		c.fingerprint = max(c.hash(), 1)
	}
	return c.fingerprint
}

func (c *Change) hash() uint64 {
	h := fieldHash{sha256.New()}
	h.write(&api.Write{Kind: c.Kind, Value: c.Value, Delta: c.Delta, IfRevision: c.IfRevision, Ttl: Microseconds(c.TTL)})
	if c.Transaction != nil {
		h.transaction(c.Transaction)
	}
	return binary.BigEndian.Uint64(h.digest.Sum(nil))
}

// fieldHash puts a length before all that varies in size, so that no two writes are hashed from the same bytes.
type fieldHash struct{ digest hash.Hash }

func (h fieldHash) transaction(t *api.Transaction) {
	h.number(int64(len(t.Conditions)))
	for _, c := range t.Conditions {
		h.bytes(c.Key)
		h.revision(c.Revision)
		h.bytes(c.Value)
		h.number(int64(c.Is))
		h.number(c.Expires)
	}
	h.number(int64(len(t.Scanned)))
	for _, span := range t.Scanned {
		h.bytes(span.Start)
		h.bytes(span.End)
	}
	h.number(t.ReadRevision)
	for _, branch := range [...][]*api.Write{t.Then, t.Otherwise} {
		h.number(int64(len(branch)))
		for _, op := range branch {
			h.write(op)
		}
	}
}

func (h fieldHash) write(w *api.Write) {
	h.number(int64(w.Kind))
	h.bytes(w.Key)
	h.bytes(w.Value)
	h.number(w.Delta)
	h.revision(w.IfRevision)
	h.number(w.Ttl)
}

// revision hashes an optional revision. No revision is negative, so -1 stands for none.
func (h fieldHash) revision(revision *int64) {
	if revision == nil {
		h.number(-1)
	} else {
		h.number(*revision)
	}
}

func (h fieldHash) bytes(field []byte) {
	h.number(int64(len(field)))
	h.digest.Write(field)
}

func (h fieldHash) number(n int64) {
	h.digest.Write(binary.BigEndian.AppendUint64(nil, uint64(n)))
}
