package statuspage

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/activity"
)

// topRows is how many callers or prefixes a table on the page names.
const topRows = 6

// tops has what shardctl top would be told, for each depth of prefix from 1. All viewers share the answers.
type tops [meta.MaxTopDepth]*flow.Memo[*api.TopResponse]

func newTops(ctx context.Context, ask func(context.Context, *api.TopRequest) (*api.TopResponse, error)) (t tops) {
	for i := range t {
		t[i] = flow.NewMemo(func() (*api.TopResponse, time.Duration) {
			answer, _ := ask(ctx, &api.TopRequest{Depth: uint32(i + 1)}) // Only a bad request fails.
			return answer, minKeep
		})
	}
	return t
}

// callers is the page's part on who calls, and on which keys.
type callers struct {
	Seconds     float64    `json:"seconds"`
	Users       []usageRow `json:"users"`
	Hosts       []usageRow `json:"hosts"`
	Connections []usageRow `json:"connections"`
	// Prefixes is null for a viewer who may see no keys.
	Prefixes []usageRow `json:"prefixes"`
	Silent   []string   `json:"silent,omitempty"`
}

// usageRow has the sums for one name, or with Others for all that are in no row.
type usageRow struct {
	Name     string `json:"name"`
	Others   bool   `json:"others,omitempty"`
	Calls    int64  `json:"calls"`
	BytesIn  int64  `json:"bytes_in"`
	BytesOut int64  `json:"bytes_out"`
	WaitUs   int64  `json:"wait_us"`
}

// serveTop takes a depth and an order. One that is missing or malformed asks for the default.
func (p *page) serveTop(w http.ResponseWriter, r *http.Request) {
	if waiting := p.Waiting(); waiting != "" {
		http.Error(w, waiting, http.StatusServiceUnavailable)
		return
	}
	depth, _ := strconv.Atoi(r.FormValue("depth"))
	order := api.TopRequest_Order(api.TopRequest_Order_value[strings.ToUpper(r.FormValue("by"))])
	top, err := p.tops[min(max(depth, 1), meta.MaxTopDepth)-1].Get(r.Context())
	if err != nil {
		return // The viewer has left.
	}
	answer := callers{
		Seconds: float64(top.SpanMs) / 1000,
		Users:   usageRows(top.Users, order), Hosts: usageRows(top.Hosts, order), Connections: usageRows(top.Connections, order),
	}
	if !p.HidesKeys(r) {
		answer.Prefixes = usageRows(top.Prefixes, order)
	}
	for _, id := range top.Silent {
		answer.Silent = append(answer.Silent, meta.NodeID(id).String())
	}
	respond(w, answer)
}

func usageRows(whole *api.UsageTable, order api.TopRequest_Order) []usageRow {
	rowOf := func(u *api.Usage) usageRow {
		return usageRow{Name: text(u.Name), Calls: u.Calls, BytesIn: u.BytesIn, BytesOut: u.BytesOut, WaitUs: u.WaitUs}
	}
	table, rows := activity.Leading(whole, order, topRows), []usageRow{}
	for _, u := range table.Rows {
		rows = append(rows, rowOf(u))
	}
	if others := rowOf(table.Others); others != (usageRow{}) {
		others.Others = true
		rows = append(rows, others)
	}
	return rows
}
