package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
)

const (
	topInterval = time.Second
	// topRows is how many rows a table has if there is no screen to fit.
	topRows = 10
	// topFrameLines is how many lines of a screen are no table's rows.
	topFrameLines = 13
	// A screen is drawn from its top, and without wrapping, so that a long name cannot push the rest away.
	beginScreen, endScreen = "\x1b[H\x1b[J\x1b[?7l", "\x1b[?7h"
)

var topOrders = map[string]client.TopOrder{"calls": client.ByCalls, "bytes": client.ByBytes, "wait": client.ByWait}

// topFlags are the flags of top.
type topFlags struct {
	query       client.TopQuery
	sort        string
	ports, once bool
}

func topCommand(a *app) *cobra.Command {
	var f topFlags
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show calls, bytes and waiting by user, by client address and by key prefix",
		Long: `Show calls, bytes and waiting by user, by client address and by key prefix, over the whole cluster.
On a terminal it is drawn anew each second, until Ctrl-C. Anywhere else, or with --json, it is printed once.

WAITING is how many calls were in the nodes at a time, on average, and WAIT is how long each of them took.
A prefix ends in a slash or a colon. A key with neither is cut before its first digit. The figures for prefixes are
estimated from a sample.`,
		Example: `  shardctl top
  shardctl top --sort wait --depth 2 --ports
  shardctl top --window 1m --json`,
		Args: cli.Operands(0, 0),
		RunE: a.reading(func([]string) error {
			if err := f.parse(); err != nil {
				return err
			}
			if isTerminal(a.out.file) && !a.out.json && !f.once {
				return a.job(func(ctx context.Context, db *client.Client) error { return a.followTop(ctx, db.Admin(), f) })
			}
			return a.call(func(ctx context.Context, db *client.Client) error { return a.printTop(ctx, db.Admin(), f) })
		}),
	}
	flags := cmd.Flags()
	flags.DurationVar(&f.query.Span, "window", 10*time.Second, "how far to look back, up to 1m")
	flags.IntVar(&f.query.Depth, "depth", 1, "how many `parts` of a key make its prefix, up to 3")
	flags.StringVar(&f.sort, "sort", "calls", "the `order` of the rows: calls, bytes or wait")
	flags.IntVar(&f.query.Limit, "limit", 0, "at most this many `rows` in each table (default: what fits the screen, 10 off it, all in JSON)")
	flags.BoolVar(&f.ports, "ports", false, "tell the connections from one address apart")
	flags.BoolVar(&f.once, "once", false, "print once, even on a terminal")
	return cmd
}

// parse checks the flags, and completes the query.
func (f *topFlags) parse() error {
	order, known := topOrders[f.sort]
	if !known {
		return badInput("--sort is %q: choose calls, bytes or wait", f.sort)
	}
	f.query.Order = order
	return withCode(exitBadInput, meta.CheckTop(f.query.Span, f.query.Depth, f.query.Limit))
}

func (a *app) printTop(ctx context.Context, admin *client.Admin, f topFlags) error {
	if !a.out.json {
		f.query.Limit = cmp.Or(f.query.Limit, topRows)
	}
	top, err := admin.Top(ctx, f.query)
	if err != nil {
		return err
	}
	return a.out.result(topJSONOf(top), f.describe(top, a.out.notation))
}

// followTop draws the screen until Ctrl-C. Once it has had an answer, it rides out any outage.
func (a *app) followTop(ctx context.Context, admin *client.Admin, f topFlags) error {
	for answered := false; ; answered = true {
		query := f.query
		query.Limit = cmp.Or(query.Limit, a.rowsThatFit())
		top, err := within(ctx, a.timeout, func(ctx context.Context) (client.Top, error) { return admin.Top(ctx, query) })
		var screen string
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Ctrl-C is how it is meant to end.
		case err == nil:
			screen = f.describe(top, a.out.notation)
		case answered && errors.Is(err, client.ErrUnavailable):
			screen = "Still trying: " + forPeople(err.Error())
		default:
			return err
		}
		fmt.Fprint(a.out, beginScreen, screen, "\n", endScreen)
		if err := a.out.Flush(); err != nil || !flow.Sleep(ctx, topInterval) {
			return err
		}
	}
}

// rowsThatFit is how many rows each of the three tables can have on the terminal.
func (a *app) rowsThatFit() int {
	_, height, err := term.GetSize(int(a.out.file.Fd()))
	if err != nil || height == 0 {
		return topRows
	}
	return max(1, (height-topFrameLines)/3)
}

// describe writes a summary and the three tables. Names come last on their lines, where any width does no harm.
func (f topFlags) describe(top client.Top, keys notation) string {
	var text strings.Builder
	total := usageCells(top.Total, top.Span)
	fmt.Fprintf(&text, "In the last %v: %s calls/s, %s/s in, %s/s out, %s waiting", top.Span.Round(time.Second), total[0], total[1], total[2], total[3])
	if len(top.Silent) > 0 {
		fmt.Fprintf(&text, "\nNo answer from %s, whose calls are missing.", seriesOf(top.Silent))
	}
	line := func(cells [5]string, name string) {
		fmt.Fprintf(&text, "\n%9s  %8s  %8s  %7s  %7s  %s", cells[0], cells[1], cells[2], cells[3], cells[4], name)
	}
	table := func(title string, t client.UsageTable, names notation) {
		text.WriteString("\n")
		line([...]string{"CALLS/S", "IN/S", "OUT/S", "WAITING", "WAIT"}, title)
		for _, row := range t.Rows {
			line(usageCells(row, top.Span), names.showName(row.Name))
		}
		if t.Others != (client.Usage{}) {
			line(usageCells(t.Others, top.Span), "(others)")
		}
	}
	addresses := top.Hosts
	if f.ports {
		addresses = top.Connections
	}
	table("USER", top.Users, asText)
	table("ADDRESS", addresses, asText)
	table("PREFIX", top.Prefixes, keys)
	return text.String()
}

// usageCells gives calls, bytes in and bytes out as rates, then how many calls waited at a time, and for how long each.
func usageCells(u client.Usage, span time.Duration) [5]string {
	rate := func(count int64) float64 { return float64(count) / span.Seconds() }
	each := "-"
	if u.Calls > 0 && u.Wait > 0 {
		each = roughly(u.Wait / time.Duration(u.Calls)).String()
	}
	return [...]string{
		figureCell(rate(u.Calls)), sizeCell(int64(rate(u.BytesIn))), sizeCell(int64(rate(u.BytesOut))),
		figureCell(u.Wait.Seconds() / span.Seconds()), each,
	}
}

// figureCell has decimals only where they matter.
func figureCell(figure float64) string {
	if figure < 10 {
		return fmt.Sprintf("%.2f", figure)
	}
	return humanize.Comma(int64(figure + 0.5))
}

// roughly rounds a time to three digits.
func roughly(d time.Duration) time.Duration {
	unit := time.Microsecond
	for d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit)
}

// topJSON has sums over span_seconds, and no rates.
type topJSON struct {
	SpanSeconds float64     `json:"span_seconds"`
	Total       costJSON    `json:"total"`
	Users       []usageJSON `json:"users"`
	Addresses   []usageJSON `json:"addresses"`
	Connections []usageJSON `json:"connections"`
	Prefixes    []usageJSON `json:"prefixes"`
	Silent      []string    `json:"silent"`
}

// usageJSON is a row of a table, or with others all that is in no row.
type usageJSON struct {
	Name       *string `json:"name,omitempty"`
	NameBase64 []byte  `json:"name_base64,omitempty"`
	Others     bool    `json:"others,omitempty"`
	costJSON
}

type costJSON struct {
	Calls       int64   `json:"calls"`
	BytesIn     int64   `json:"bytes_in"`
	BytesOut    int64   `json:"bytes_out"`
	WaitSeconds float64 `json:"wait_seconds"`
}

func topJSONOf(top client.Top) topJSON {
	return topJSON{
		SpanSeconds: top.Span.Seconds(), Total: costJSONOf(top.Total), Silent: idStrings(top.Silent),
		Users: tableJSON(top.Users), Addresses: tableJSON(top.Hosts), Connections: tableJSON(top.Connections), Prefixes: tableJSON(top.Prefixes),
	}
}

func tableJSON(t client.UsageTable) []usageJSON {
	rows := mapped(t.Rows, func(u client.Usage) usageJSON {
		row := usageJSON{costJSON: costJSONOf(u)}
		row.Name, row.NameBase64 = textOrBase64(u.Name)
		return row
	})
	if t.Others != (client.Usage{}) {
		rows = append(rows, usageJSON{Others: true, costJSON: costJSONOf(t.Others)})
	}
	return rows
}

func costJSONOf(u client.Usage) costJSON {
	return costJSON{Calls: u.Calls, BytesIn: u.BytesIn, BytesOut: u.BytesOut, WaitSeconds: u.Wait.Seconds()}
}
