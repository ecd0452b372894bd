package auth

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// OnlyForNodes reports whether no client may send a request, with or without certificates.
func OnlyForNodes(request *api.Request) bool {
	if meta.ShardID(request.Shard) == meta.SystemShard {
		switch request.Op.(type) {
		case *api.Request_Gets, *api.Request_Scan, *api.Request_Read, *api.Request_Poll, *api.Request_Writes, *api.Request_Coordinate:
			return true
		}
	}
	return slices.ContainsFunc(request.GetWrites().GetWrites(), writeOfNodes)
}

// writeOfNodes picks out the removal or retiming of a key that expires, the steps of a transaction's coordinator,
// and those of a recovery's rollback.
func writeOfNodes(write *api.Write) bool {
	switch write.Kind {
	case api.Write_EXPIRE, api.Write_RETIME, api.Write_PREPARE, api.Write_DECIDE, api.Write_RESOLVE, api.Write_INQUIRE, api.Write_FORGET:
		return true
	case api.Write_HALT, api.Write_ROLL_BACK, api.Write_RESUME:
		return true
	default:
		return false
	}
}

// Screen judges a request on a client's stream, and takes out of it what the user may not do. It gives nil if the
// node's reply can go to the client as it is. One goroutine at a time may call it.
func (u *User) Screen(request *api.Request) *Ruling {
	r := u.rights()
	switch op := request.Op.(type) {
	case *api.Request_Gets:
		return sift(&op.Gets.Keys, func(key []byte) error { return r.onKeys(api.Right_READ, key) })
	case *api.Request_Writes:
		u.adoptSession(op.Writes)
		return sift(&op.Writes.Writes, r.onWrite)
	case *api.Request_Coordinate:
		u.adoptSession(op.Coordinate.Writes)
		return refuse(r.onWrites(op.Coordinate.Writes.GetWrites()))
	case *api.Request_Scan:
		return refuse(r.onSpans(&api.Span{Start: op.Scan.Start, End: op.Scan.End}))
	case *api.Request_Read:
		if op.Read.Span != nil {
			return refuse(cmp.Or(r.onSpans(op.Read.Span), r.onKeys(api.Right_READ, op.Read.Keys...)))
		}
		return refuse(r.onKeys(api.Right_READ, op.Read.Keys...))
	case *api.Request_Poll:
		return cmp.Or(refuse(r.onSpans(op.Poll.Spans...)), &Ruling{user: u, polled: op.Poll.Spans})
	case *api.Request_Pin:
		return refuse(r.confine(op.Pin))
	case *api.Request_Locate:
		return r.onLocate(meta.ShardID(request.Shard), op.Locate)
	case *api.Request_Split, *api.Request_Merge, *api.Request_Move, *api.Request_Transfer, *api.Request_Check:
		return refuse(r.onCluster())
	}
	return refuse(errNoRule(fmt.Sprintf("%T", request.Op)))
}

func (r *rights) onWrite(write *api.Write) error {
	switch t := write.Transaction; write.Kind {
	case api.Write_PUT, api.Write_DELETE, api.Write_ADD, api.Write_RENEW:
		return r.onKeys(api.Right_WRITE, write.Key)
	case api.Write_HOLD:
		return r.onKeys(api.Right_READ, write.Key)
	case api.Write_TRANSACT:
		return cmp.Or(r.onWrites(t.GetThen()), r.onWrites(t.GetOtherwise()), r.onConditions(t.GetConditions()), r.onSpans(t.GetScanned()...))
	case api.Write_LOAD:
		for row := range meta.Rows(write.Value).All() {
			if err := r.onKeys(api.Right_WRITE, row.Key); err != nil {
				return err
			}
		}
		return r.onKeys(api.Right_WRITE, write.Key)
	case api.Write_SEAL:
		return r.onCluster()
	default:
		return errNoRule(fmt.Sprintf("a client's write of the kind %v", write.Kind))
	}
}

func (r *rights) onWrites(writes []*api.Write) error {
	for _, write := range writes {
		if err := r.onWrite(write); err != nil {
			return err
		}
	}
	return nil
}

// confine narrows a pin instead of refusing it, since it may stand for whole shards, or for several snapshots and the gaps between.
func (r *rights) confine(pin *api.GCPin) error {
	asked := meta.Range{Start: string(pin.Start), End: string(pin.End)}
	readable := slices.DeleteFunc(slices.Clone(r.readable), func(granted meta.Range) bool { return asked.Intersect(granted).Empty() })
	if len(readable) == 0 {
		return r.lacks(api.Right_READ, asked)
	}
	kept := asked.Intersect(readable[0].Hull(readable[len(readable)-1]))
	pin.Start, pin.End = []byte(kept.Start), []byte(kept.End)
	return nil
}

// adoptSession gives each user sessions of their own. Whoever could name another's could be given its results, or have
// its next writes taken for repeats. The hash is one-way, so no choice of id leads to another user's.
func (u *User) adoptSession(writes *api.Writes) {
	if len(writes.GetSession()) != len(meta.SessionID{}) {
		return // The node refuses it.
	}
	if !bytes.Equal(writes.Session, u.session) {
		sum := sha256.Sum256(slices.Concat([]byte("session of "+u.Name+"\x00"), writes.Session))
		u.session, u.ownSession = bytes.Clone(writes.Session), sum[:len(writes.Session)]
	}
	writes.Session = u.ownSession
}
