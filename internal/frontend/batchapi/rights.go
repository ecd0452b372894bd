package batchapi

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/shard"
)

// OnlyForNodes reports whether no client may send a request, with or without certificates.
func OnlyForNodes(request *api.Request) bool {
	if meta.ShardID(request.Shard) == meta.SystemShard {
		switch request.Op.(type) {
		case *api.Request_Gets, *api.Request_Scan, *api.Request_Read, *api.Request_Poll, *api.Request_Writes, *api.Request_Coordinate:
			return true
		}
	}
	return slices.ContainsFunc(request.GetWrites().GetWrites(), func(write *api.Write) bool { return shard.KindOf(write.Kind).NodesOnly() })
}

// authorizer checks the requests on one user's stream. One goroutine at a time may use it.
type authorizer struct {
	user *auth.User
	// session is the last session id that the stream's writes have named, and scopedSession the id that replaces it.
	session, scopedSession []byte
}

// authorize asks for the rights that a request needs, and takes out of the request what the user may not do. It gives
// nil if the node's reply can go to the client as it is. A kind of request that is not listed here is denied.
func (a *authorizer) authorize(request *api.Request) *ruling {
	r := a.user.Rights()
	switch op := request.Op.(type) {
	case *api.Request_Gets:
		return sift(&op.Gets.Keys, func(key []byte) error { return r.OnKeys(api.Right_READ, key) })
	case *api.Request_Writes:
		a.scopeSession(op.Writes)
		return sift(&op.Writes.Writes, func(write *api.Write) error { return authorizeWrite(&r, write) })
	case *api.Request_Coordinate:
		a.scopeSession(op.Coordinate.Writes)
		return refuse(authorizeWrites(&r, op.Coordinate.Writes.GetWrites()))
	case *api.Request_Scan:
		return refuse(authorizeScan(&r, op.Scan))
	case *api.Request_Read:
		if op.Read.Span != nil {
			return refuse(cmp.Or(r.OnSpans(op.Read.Span), r.OnKeys(api.Right_READ, op.Read.Keys...)))
		}
		return refuse(r.OnKeys(api.Right_READ, op.Read.Keys...))
	case *api.Request_Poll:
		return cmp.Or(refuse(r.OnSpans(op.Poll.Spans...)), &ruling{user: a.user, polled: op.Poll.Spans})
	case *api.Request_Claim:
		return refuse(r.OnKeys(api.Right_WRITE, op.Claim.GetKey()))
	case *api.Request_ReadClock:
		return refuse(r.OnAnyKey())
	case *api.Request_Pin:
		return refuse(confinePin(&r, op.Pin))
	case *api.Request_Locate:
		return redirectLocate(&r, meta.ShardID(request.Shard), op.Locate)
	case *api.Request_Split, *api.Request_Merge, *api.Request_Move, *api.Request_Transfer, *api.Request_Check:
		return refuse(r.OnCluster())
	}
	return refuse(auth.NoRule(fmt.Sprintf("%T", request.Op)))
}

// authorizeScan refuses the deletion of a range at its first request, if the user could not go through with it.
func authorizeScan(r *auth.Rights, scan *api.ScanPage) error {
	if scan.Deleting != nil {
		if denial := r.OnRange(api.Right_WRITE, meta.RangeFrom(scan.Deleting)); denial != nil {
			return denial
		}
	}
	return r.OnSpans(&api.Span{Start: scan.Start, End: scan.End})
}

// authorizeWrite asks for the right that the table of write kinds gives, on each key that a write names.
func authorizeWrite(r *auth.Rights, write *api.Write) error {
	right := shard.KindOf(write.Kind).Right
	switch t := write.Transaction; {
	case write.Kind == api.Write_TRANSACT:
		return cmp.Or(authorizeWrites(r, t.GetThen()), authorizeWrites(r, t.GetOtherwise()),
			r.OnConditions(t.GetConditions()), r.OnSpans(t.GetScanned()...), authorizeRangeDeletions(r, t.GetRangeDeletions()))
	case right == api.Right_NO_RIGHT:
		return auth.NoRule(fmt.Sprintf("a client's write of the kind %v", write.Kind))
	case right == api.Right_ADMIN, write.Lease != 0: // A shard has to take the sender's word that a lease is open.
		return r.OnCluster()
	case write.Kind == api.Write_LOAD:
		for row := range meta.Rows(write.Value).All() {
			if row.Revision != 0 {
				return r.OnCluster() // Only a restore may say what a key's revisions and lease are.
			}
			if err := r.OnKeys(right, row.Key); err != nil {
				return err
			}
		}
	}
	return r.OnKeys(right, write.Key)
}

func authorizeRangeDeletions(r *auth.Rights, deletions []*api.RangeDeletion) error {
	return auth.FirstDenial(deletions, func(d *api.RangeDeletion) error {
		if d.Lease != 0 {
			return r.OnCluster() // It fences off other users' puts too.
		}
		return r.OnRange(api.Right_WRITE, meta.RangeFrom(d.Span))
	})
}

func authorizeWrites(r *auth.Rights, writes []*api.Write) error {
	return auth.FirstDenial(writes, func(write *api.Write) error { return authorizeWrite(r, write) })
}

// confinePin narrows a GC pin to the user's readable keys instead of refusing it. A pin may stand for whole shards, or
// for several snapshots and the gaps between them.
func confinePin(r *auth.Rights, pin *api.GCPin) error {
	kept, err := r.Confine(meta.Range{Start: string(pin.Start), End: string(pin.End)})
	pin.Start, pin.End = []byte(kept.Start), []byte(kept.End)
	return err
}

// scopeSession replaces a session id by its hash with the user's name, so that each user has dedup records of their own.
// A user who could name another's session could be given its results, or have its next writes taken for repeats. The
// hash is one-way, so no choice of id leads to another user's session.
func (a *authorizer) scopeSession(writes *api.Writes) {
	if len(writes.GetSession()) != len(meta.SessionID{}) {
		return // The node refuses such an id.
	}
	if !bytes.Equal(writes.Session, a.session) {
		sum := sha256.Sum256(slices.Concat([]byte("session of "+a.user.Name+"\x00"), writes.Session))
		a.session, a.scopedSession = bytes.Clone(writes.Session), sum[:len(writes.Session)]
	}
	writes.Session = a.scopedSession
}
