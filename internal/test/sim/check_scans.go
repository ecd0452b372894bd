package sim

import (
	"maps"
	"slices"
	"strings"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// checkScans holds each scan to the state at its revision, and that revision to every write acknowledged before it began.
func checkScans(h *history, versions ledger) {
	keys := slices.Sorted(maps.Keys(versions))
	for _, scan := range h.scans {
		if scan.err != nil && len(scan.rows) == 0 {
			continue
		}
		var got []version
		for _, row := range scan.rows {
			got = append(got, rowOf(string(row.Key), row.Value, row.Revision, row.Expires))
			if row.IsPrefix != (row.Revision == 0) {
				failf("%v\n  gave the row %s", scan, describeProto(row))
			}
		}
		if want := expectedRows(scan, keys, versions); !slices.Equal(got, want) {
			failf("%v\n  gave:      %v\n  should be: %v", scan, got, want)
		}
		covered := coveredBy(scan)
		for _, call := range h.calls {
			if call.wrote() && call.ended < scan.began && covered.Contains(call.key) && call.revision() > scan.revision && !scan.leapt(call.key) {
				failf("%v\n  misses the earlier %v", scan, call)
			}
		}
	}
}

func expectedRows(scan *scanRecord, keys []string, versions ledger) (rows []version) {
	for _, key := range keys {
		if v := versions.asOf(key, scan.revision); scan.query.Range.Contains(key) && !v.deleted {
			if scan.query.KeysOnly {
				v.value = ""
			}
			if group := scan.groupOf(key); group != "" {
				v = rowOf(group, nil, 0, 0)
			}
			rows = append(rows, v)
		}
	}
	rows = slices.Compact(rows)
	if scan.query.Reverse {
		slices.Reverse(rows)
	}
	if scan.query.Limit > 0 {
		rows = rows[:min(len(rows), int(scan.query.Limit))]
	}
	if scan.err != nil {
		rows = rows[:min(len(rows), len(scan.rows))]
	}
	return rows
}

// coveredBy is the keys that a scan speaks for: all of its range, unless it stopped at some row.
func coveredBy(scan *scanRecord) meta.Range {
	covered := scan.query.Range
	if len(scan.rows) == 0 || scan.err == nil && int64(len(scan.rows)) != scan.query.Limit {
		return covered
	}
	last, _ := scan.query.Row(string(scan.rows[len(scan.rows)-1].Key))
	if scan.query.Reverse {
		return covered.Intersect(meta.Range{Start: last.Start})
	}
	return covered.Intersect(meta.Range{End: last.End})
}

// groupOf returns the group in which a scan with a delimiter lists a key, which is empty for a key that is listed by
// itself.
func (s *scanRecord) groupOf(key string) string {
	q := s.query
	if before, _, found := strings.Cut(key[min(q.PrefixLength, len(key)):], q.Delimiter); found && q.Delimiter != "" {
		return key[:q.PrefixLength] + before + q.Delimiter
	}
	return ""
}

// leapt reports whether a key lies in a group that the scan gave. One key is enough for that, so it need not see the others.
func (s *scanRecord) leapt(key string) bool {
	return slices.ContainsFunc(s.rows, func(row *api.KeyValue) bool { return row.IsPrefix && string(row.Key) == s.groupOf(key) })
}
