package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// results holds the figures of every round.
type results struct {
	// metrics lists each row's, in the order of measuring.
	metrics map[*row][]metric
	rounds  map[cell][]float64
}

type cell struct {
	row    *row
	system system
	metric metric
}

func newResults() results { return results{map[*row][]metric{}, map[cell][]float64{}} }

func (rs results) add(r *row, sys system, figures []figure) {
	for _, f := range figures {
		if !slices.Contains(rs.metrics[r], f.metric) {
			rs.metrics[r] = append(rs.metrics[r], f.metric)
		}
		at := cell{r, sys, f.metric}
		rs.rounds[at] = append(rs.rounds[at], f.value)
	}
}

// value is the median of the rounds. Counts are summed, since a median would hide one round's errors or elections.
func (rs results) value(at cell) (value float64, measured bool) {
	rounds := rs.rounds[at]
	if len(rounds) == 0 {
		return 0, false
	}
	if at.metric.unit != count {
		return medianOf(rounds), true
	}
	for _, round := range rounds {
		value += round
	}
	return value, true
}

func medianOf(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// ratio is shardd's figure as a multiple of a reference.
func (rs results) ratio(r *row, m metric, of reference) (ratio float64, known bool) {
	own, measured := rs.value(cell{r, shardd, m})
	divisor := 1.0
	switch of {
	case ofEtcd:
		divisor, _ = rs.value(etcdCell(r, m))
	case ofBaseline:
		divisor, _ = rs.value(cell{r.baseline, shardd, m})
	}
	return own / divisor, measured && divisor != 0
}

func etcdCell(r *row, m metric) cell { return cell{cmp.Or(r.baseline, r), etcd, m} }

func (rs results) print(w io.Writer, rows []*row) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nWORKLOAD\tFIGURE\tSHARDD\tETCD\tRATIO\tTARGET")
	for _, r := range rows {
		title := r.title
		for _, m := range rs.metrics[r] {
			ratio := "-"
			if value, known := rs.ratio(r, m, ofEtcd); known {
				ratio = factor.format(value)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n",
				title, m.name, rs.text(cell{r, shardd, m}), rs.text(etcdCell(r, m)), ratio, rs.verdicts(r, m))
			title = ""
		}
	}
	return table.Flush()
}

func (rs results) text(at cell) string {
	if value, measured := rs.value(at); measured {
		return at.metric.unit.format(value)
	}
	return "-"
}

func (rs results) verdicts(r *row, m metric) string {
	var verdicts []string
	for _, t := range r.targets {
		if t.metric == m {
			verdicts = append(verdicts, rs.verdict(r, t))
		}
	}
	return strings.Join(verdicts, "; ")
}

func (rs results) verdict(r *row, t target) string {
	bound := t.String()
	if t.reference == ofBaseline {
		bound += " of row " + r.baseline.name
	}
	value, known := rs.ratio(r, t.metric, t.reference)
	if !known {
		return bound
	}
	verdict := bound + ": MISSED"
	if t.metBy(value) {
		verdict = bound + ": met"
	}
	if t.reference == ofBaseline {
		verdict += " at " + factor.format(value)
	}
	return verdict
}
