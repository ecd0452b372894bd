package sim

import (
	"maps"
	"slices"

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
			got = append(got, version{key: string(row.Key), value: string(row.Value), revision: meta.Revision(row.Revision)})
		}
		if want := expectedRows(scan, keys, versions); !slices.Equal(got, want) {
			failf("%v\n  gave:      %v\n  should be: %v", scan, got, want)
		}
		covered := coveredBy(scan)
		for _, call := range h.calls {
			if call.wrote() && call.ended < scan.began && covered.Contains(call.key) && call.revision() > scan.revision {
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
			rows = append(rows, v)
		}
	}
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
	if last := string(scan.rows[len(scan.rows)-1].Key); scan.query.Reverse {
		covered.Start = last
	} else {
		covered.End = last + "\x00"
	}
	return covered
}
