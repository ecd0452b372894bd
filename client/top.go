package client

import (
	"context"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// TopQuery is what [Admin.Top] asks for. The zero value is the last ten seconds, with the most calls first.
type TopQuery struct {
	// Span is how far to look back, up to a minute.
	Span time.Duration
	// Depth is how many parts of a key make its prefix, from 1 to 3. A part ends in a slash or a colon.
	Depth int
	Order TopOrder
	// Limit is the most rows in each table. 0 gives all that the nodes keep, which is up to 128.
	Limit int
}

// TopOrder is the measure by which the rows of a [UsageTable] descend.
type TopOrder = api.TopRequest_Order

// The orders of a [TopQuery].
const (
	ByCalls TopOrder = api.TopRequest_CALLS
	ByBytes TopOrder = api.TopRequest_BYTES
	ByWait  TopOrder = api.TopRequest_WAIT
)

// Top is what callers have lately asked of the cluster.
type Top struct {
	// Span is the time that the counts cover. It can be two seconds longer than was asked for.
	Span  time.Duration
	Total Usage
	// Users has one row without a name in a cluster without certificates.
	Users UsageTable
	// Hosts is by the client's IP address, and Connections by that with its port.
	Hosts, Connections UsageTable
	// Prefixes is estimated from a sample of the keys.
	Prefixes UsageTable
	// Silent is the nodes that did not answer, whose calls are missing.
	Silent []NodeID
}

// UsageTable has a row for each of the heaviest users, addresses or prefixes.
type UsageTable struct {
	Rows []Usage
	// Others is all that is in no row.
	Others Usage
}

// Usage is what some calls have cost.
type Usage struct {
	Name                     string
	Calls, BytesIn, BytesOut int64
	// Wait is the sum of the calls' times from their arrival at a node to their answers. Watches add nothing to it.
	Wait time.Duration
}

// Top tells who has been calling the cluster, from where, and on which keys.
func (a *Admin) Top(ctx context.Context, query TopQuery) (Top, error) {
	if err := meta.CheckTop(query.Span, query.Depth, query.Limit); err != nil {
		return Top{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	top, err := kv.Ask(ctx, a.conn.Admin, api.AdminClient.Top, &api.TopRequest{
		Seconds: uint32((query.Span + time.Second - 1) / time.Second), Depth: uint32(query.Depth),
		Order: query.Order, Limit: uint32(min(query.Limit, meta.MaxTopRows)),
	})
	if err != nil {
		return Top{}, kv.Prefixed("top", err)
	}
	return Top{
		Span: time.Duration(top.SpanMs) * time.Millisecond, Total: usageFrom(top.Total), Silent: meta.Convert[NodeID](top.Silent),
		Users: tableFrom(top.Users), Hosts: tableFrom(top.Hosts), Connections: tableFrom(top.Connections), Prefixes: tableFrom(top.Prefixes),
	}, nil
}

func tableFrom(t *api.UsageTable) UsageTable {
	table := UsageTable{Others: usageFrom(t.GetOthers())}
	for _, row := range t.GetRows() {
		table.Rows = append(table.Rows, usageFrom(row))
	}
	return table
}

func usageFrom(u *api.Usage) Usage {
	return Usage{
		Name: string(u.GetName()), Calls: u.GetCalls(), BytesIn: u.GetBytesIn(), BytesOut: u.GetBytesOut(),
		Wait: time.Duration(u.GetWaitUs()) * time.Microsecond,
	}
}
