package main

import (
	"errors"
	"fmt"
	"html"
	"io"
	"math"
	"strings"
)

// The chart has no background, and its colours are mid-tones that show on a light page and on a dark one.
const (
	inkColour    = "#768390"
	metColour    = "#2f8fd8"
	missedColour = "#d9730d"

	chartWidth, chartTop, lineHeight = 800, 44, 22
	// The axis is logarithmic, between two ratios at two places.
	axisLeft, axisRight       = 340.0, 690.0
	lowestRatio, highestRatio = 0.25, 128.0
)

// bar is a target against etcd, turned so that more is better.
type bar struct {
	label           string
	reached, wanted float64
}

func (rs results) bars(rows []*row) (bars []bar) {
	for _, r := range rows {
		for _, t := range r.targets {
			ratio, known := rs.ratio(r, t.metric, t.reference)
			if !known || t.reference != ofEtcd {
				continue
			}
			b := bar{r.title, ratio, t.bound}
			if t.upper {
				b = bar{r.title + ": " + t.metric.name, 1 / ratio, 1 / t.bound}
			}
			bars = append(bars, b)
		}
	}
	return bars
}

func (rs results) saveChart(path string, rows []*row) error {
	bars := rs.bars(rows)
	if len(bars) == 0 {
		return errors.New("there is no chart: no row with a target against etcd was measured")
	}
	return save(path, func(w io.Writer) error {
		_, err := io.WriteString(w, chart(bars))
		return err
	})
}

func place(ratio float64) float64 {
	ratio = min(max(ratio, lowestRatio), highestRatio)
	return axisLeft + (axisRight-axisLeft)*math.Log(ratio/lowestRatio)/math.Log(highestRatio/lowestRatio)
}

func chart(bars []bar) string {
	const caption = "How many times better shardd is than etcd. Each upright mark is a target."
	var svg strings.Builder
	bottom := chartTop + lineHeight*len(bars)
	text := func(x float64, y int, anchor, words string) {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(words))
	}
	box := func(x float64, y int, width float64, height int, paint string) {
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="%d" %s/>`+"\n", x, y, width, height, paint)
	}
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" role="img" font-family="sans-serif" font-size="13" fill="%s">`+"\n<title>%s</title>\n",
		chartWidth, bottom+lineHeight, inkColour, caption)
	text(chartWidth/2, lineHeight, "middle", caption)
	for _, ratio := range []float64{0.5, 1, 2, 5, 10, 20, 50, 100} {
		box(place(ratio), chartTop, 1, bottom-chartTop, `opacity=".25"`)
		text(place(ratio), bottom+16, "middle", factor.format(ratio))
	}
	for i, b := range bars {
		y, colour, verdict := chartTop+lineHeight*i, metColour, factor.format(b.reached)
		if b.reached < b.wanted {
			colour, verdict = missedColour, verdict+", missed"
		}
		text(axisLeft-8, y+15, "end", b.label)
		box(min(place(1), place(b.reached)), y+5, math.Abs(place(b.reached)-place(1)), 12, `fill="`+colour+`"`)
		box(place(b.wanted)-1.5, y+1, 3, lineHeight-2, "")
		text(axisRight+8, y+15, "start", verdict)
	}
	return svg.String() + "</svg>\n"
}
