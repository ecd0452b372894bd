package shard

import (
	"slices"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/requests"
	"github.com/shardd/shardd/internal/wire"
)

func TestValidateRefusesWhatCannotBeApplied(t *testing.T) {
	a, b, long := []byte("a"), []byte("b"), make([]byte, meta.MaxKeyBytes+1)
	largest := &api.Write{Sequence: 1, Key: long[1:], Value: make([]byte, meta.MaxValueBytes)}
	onSystem := func(request *api.Request) *api.Request {
		request.Shard = uint64(meta.SystemShard)
		return request
	}
	for name, request := range map[string]*api.Request{
		"no operation":          {},
		"no keys":               requests.Gets(),
		"too many keys":         requests.Gets(slices.Repeat([][]byte{a}, meta.MaxBatchCalls+1)...),
		"an empty key":          requests.Gets(a, nil),
		"no writes":             requests.Writes(),
		"no session":            {Op: &api.Request_Writes{Writes: &api.Writes{Writes: []*api.Write{largest}}}},
		"no sequence":           requests.Writes(&api.Write{Key: a}),
		"an unknown kind":       requests.Writes(&api.Write{Sequence: 1, Key: a, Kind: -1}),
		"a long key":            requests.Writes(&api.Write{Sequence: 1, Key: long}),
		"a long value":          requests.Writes(&api.Write{Sequence: 1, Key: a, Value: make([]byte, meta.MaxValueBytes+1)}),
		"too many bytes":        requests.Writes(slices.Repeat([]*api.Write{largest}, 7)...),
		"a negative limit":      requests.Scan(&api.ScanPage{Limit: -1}),
		"a negative revision":   requests.Scan(&api.ScanPage{Revision: -1}),
		"a split nowhere":       requests.Split(),
		"a repeated split":      requests.Split(a, a),
		"a descending split":    requests.Split(b, a),
		"a system split":        onSystem(requests.Split(a)),
		"a merge nowhere":       requests.Merge(""),
		"a system merge":        onSystem(requests.Merge("a")),
		"a move to its source":  {Op: &api.Request_Move{Move: &api.Move{FromNode: 1, ToNode: 1}}},
		"a move with no target": {Op: &api.Request_Move{Move: &api.Move{FromNode: 1}}},
		"a long pin":            {Op: &api.Request_Pin{Pin: &api.GCPin{Start: largest.Value}}},
	} {
		if Validate(request, request.SizeVT()) == nil {
			t.Errorf("a request with %s was let through", name)
		}
	}
	for i, request := range []*api.Request{requests.Writes(largest), requests.Gets(long[1:]), requests.Scan(&api.ScanPage{End: long}), requests.Split(a, b), requests.Merge("a")} {
		if err := Validate(request, request.SizeVT()); err != nil {
			t.Errorf("good request %d was refused: %v", i, err)
		}
	}
}

func TestValidateRefusesMalformedLoads(t *testing.T) {
	row := func(key string, valueBytes int) meta.Rows {
		return meta.Rows{}.Append(meta.Row{Key: []byte(key), Value: make([]byte, valueBytes)})
	}
	load := func(rows ...meta.Rows) *api.Request {
		return requests.Writes(&api.Write{Sequence: 1, Kind: api.Write_LOAD, Key: []byte("a"), Value: slices.Concat(rows...)})
	}
	for name, request := range map[string]*api.Request{
		"no rows":                load(),
		"another first key":      load(row("b", 0)),
		"a repeated key":         load(row("a", 0), row("a", 0)),
		"descending keys":        load(row("a", 0), row("c", 0), row("b", 0)),
		"a row that is cut":      load(row("a", 0), row("b", 9)[:8]),
		"a long value":           load(row("a", meta.MaxValueBytes+1)),
		"a row after a full one": load(row("a", meta.BatchBytes), row("b", 0)),
		"a negative expiry":      load(meta.Rows{}.Append(meta.Row{Key: []byte("a"), Expires: -1})),
		"a diff since nothing":   requests.Scan(&api.ScanPage{Revision: 2, Diff: &api.Diff{}}),
		"a diff backwards":       requests.Scan(&api.ScanPage{Revision: 2, Diff: &api.Diff{Since: 3}}),
		"a diff with a limit":    requests.Scan(&api.ScanPage{Revision: 2, Limit: 1, Diff: &api.Diff{Since: 1}}),
		"packed rows of no time": requests.Scan(&api.ScanPage{Packed: true}),
	} {
		if Validate(request, request.SizeVT()) == nil {
			t.Errorf("a request with %s was let through", name)
		}
	}
	if largest := load(row("a", 1000), row("b", meta.MaxValueBytes)); Validate(largest, largest.SizeVT()) != nil {
		t.Error("a load that ends with the largest value was refused")
	}
}

func TestValidateRefusesMalformedTransactionsAndReads(t *testing.T) {
	a, b, id := []byte("a"), []byte("b"), make([]byte, len(meta.AttemptID{}))
	span, puts := &api.Span{Start: a, End: b}, &api.Transaction{Then: []*api.Write{{Key: a}, {Key: b}}}
	transact := func(t *api.Transaction) *api.Request {
		return requests.Writes(&api.Write{Sequence: 1, Kind: api.Write_TRANSACT, Key: a, Transaction: t})
	}
	step := func(kind api.Write_Kind, t *api.Transaction, prepared ...*api.Span) *api.Request {
		return requests.Writes(&api.Write{Sequence: 1, Kind: kind, Transaction: t, Attempt: &api.Attempt{Id: id, PrimaryKey: a, Deadline: 1, Prepared: prepared}})
	}
	coordinate := func(request *api.Request) *api.Request {
		return &api.Request{Op: &api.Request_Coordinate{Coordinate: &api.Coordinate{Writes: request.GetWrites()}}}
	}
	read := func(r *api.Read) *api.Request { return &api.Request{Op: &api.Request_Read{Read: r}} }
	poll := func(after int64, spans ...*api.Span) *api.Request {
		return &api.Request{Op: &api.Request_Poll{Poll: &api.Poll{After: after, Spans: spans}}}
	}
	for name, request := range map[string]*api.Request{
		"a hold by itself":           requests.Writes(&api.Write{Sequence: 1, Key: a, Kind: api.Write_HOLD}),
		"an expiry":                  requests.Writes(&api.Write{Sequence: 1, Key: a, Kind: api.Write_Kind(wire.Write_EXPIRE)}),
		"a negative time to live":    requests.Writes(&api.Write{Sequence: 1, Key: a, Ttl: -1}),
		"a put with a transaction":   requests.Writes(&api.Write{Sequence: 1, Key: a, Transaction: puts}),
		"no transaction":             transact(nil),
		"another primary key":        transact(&api.Transaction{Then: puts.Then[1:]}),
		"operations out of order":    transact(&api.Transaction{Then: []*api.Write{{Key: a}, {Key: b}, {Key: a}}}),
		"a renewal in a transaction": transact(&api.Transaction{Then: []*api.Write{{Key: a, Kind: api.Write_RENEW}}}),
		"a condition on nothing":     transact(&api.Transaction{Conditions: []*api.Condition{{Key: a}}}),
		"an optimistic otherwise":    transact(&api.Transaction{Otherwise: puts.Then, Optimistic: true}),
		"overlapping scans":          transact(&api.Transaction{Then: puts.Then, Scanned: []*api.Span{span, span}}),
		"an empty prepare":           step(api.Write_PREPARE, &api.Transaction{}),
		"a nameless attempt":         requests.Writes(&api.Write{Sequence: 1, Kind: api.Write_INQUIRE, Attempt: &api.Attempt{PrimaryKey: a, Deadline: 1}}),
		"a decision with no origin":  step(api.Write_DECIDE, puts),
		"a resolve with no span":     step(api.Write_RESOLVE, nil),
		"nothing to coordinate":      coordinate(nil),
		"a put to coordinate":        coordinate(requests.Writes(&api.Write{Sequence: 1, Key: a})),
		"a read at no revision":      read(&api.Read{Keys: [][]byte{a}}),
		"a read of nothing":          read(&api.Read{Fresh: true}),
		"a descending read":          read(&api.Read{Keys: [][]byte{b, a}, Fresh: true}),
		"a read of keys and a span":  read(&api.Read{Keys: [][]byte{a}, Span: span, Fresh: true}),
		"a poll of nothing":          poll(1),
		"a poll from no revision":    poll(0, span),
		"a poll of an empty span":    poll(1, &api.Span{Start: b, End: a}),
	} {
		if Validate(request, request.SizeVT()) == nil {
			t.Errorf("a request with %s was let through", name)
		}
	}
	for i, request := range []*api.Request{
		transact(puts), coordinate(transact(puts)), step(api.Write_PREPARE, puts), step(api.Write_RESOLVE, nil, span), step(api.Write_FORGET, nil),
		read(&api.Read{Keys: [][]byte{a, b}, Revision: 1}), read(&api.Read{Span: span, Fresh: true}), poll(1, span),
	} {
		if err := Validate(request, request.SizeVT()); err != nil {
			t.Errorf("good request %d was refused: %v", i, err)
		}
	}
}
