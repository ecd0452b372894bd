package node

import (
	"slices"
	"strings"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// A key with one in hotShare of the samples is hot.
	hotShare = 16
	// A new boundary may cut one operation for every cutShare calls. A transaction or a scan that a boundary cuts takes
	// several times the work, so a few of them outweigh what a split gains.
	cutShare = 64
)

// sample is one call that a meter has kept.
type sample struct {
	// keys is the smallest range that holds all that the call read or wrote.
	keys meta.Range
	// operations is 1, or the size of a transaction.
	operations int
}

func (s sample) oneKey() bool { return s.keys.End == s.keys.Start+"\x00" }

// cutBy reports whether a boundary would put the call's keys in two shards.
func (s sample) cutBy(boundary string) bool {
	return s.keys.Start < boundary && s.keys.Contains(boundary)
}

// loadShape is how a shard's calls lie over the keys.
type loadShape struct {
	// hottest is the key with the most calls, if one stands out.
	hottest string
	// middle is where a split would help, or empty if it would not anywhere.
	middle string
	// crossing is the operations a second of the transactions and scans that also need other shards, and reach is the keys
	// that a typical one of those spans.
	crossing int
	reach    meta.Range
}

// shapeOf sorts a window's samples, and finds their shape. rate is the calls a second that they stand for.
func shapeOf(samples []sample, rate int, shard meta.Range) loadShape {
	slices.SortStableFunc(samples, func(a, b sample) int { return strings.Compare(a.keys.Start, b.keys.Start) })
	shape := loadShape{hottest: hottestKey(samples), middle: middleKey(samples)}
	var crossing []sample
	operations := 0
	for _, s := range samples {
		if s.cutBy(shard.Start) || s.cutBy(shard.End) {
			crossing = append(crossing, s)
			operations += s.operations
		}
	}
	if len(crossing) > 0 {
		shape.crossing = rate * operations / len(samples)
		shape.reach = crossing[len(crossing)/2].keys
	}
	return shape
}

// hottestKey is the key at which the most of some sorted samples start, if that key is hot.
func hottestKey(samples []sample) (key string) {
	most, run := max(len(samples)/hotShare, 1), 0
	for i, s := range samples {
		if i > 0 && s.keys.Start != samples[i-1].keys.Start {
			run = 0
		}
		run++
		if run > most {
			key = s.keys.Start
			most = run
		}
	}
	return key
}

// middleKey finds the boundaries that leave each side a quarter of some sorted samples, and cut hardly any. Of those that
// cut the fewest, it gives the one that comes closest to halving the samples. It is empty if there are none.
func middleKey(samples []sample) (middle string) {
	all := len(samples)
	if all < hotShare {
		return ""
	}
	wide := slices.DeleteFunc(slices.Clone(samples), sample.oneKey)
	fewestCut, largestSide := all/cutShare, 0
	for place := all / 4; place <= all-all/4; place++ {
		below, above := samples[place-1].keys.Start, samples[place].keys.Start
		if below == above {
			continue
		}
		boundary := meta.Separator(below, above)
		cut, side := operationsCut(wide, boundary), min(place, all-place)
		if cut < fewestCut || cut == fewestCut && side > largestSide {
			middle = boundary
			fewestCut = cut
			largestSide = side
		}
	}
	return middle
}

func operationsCut(samples []sample, boundary string) (operations int) {
	for _, s := range samples {
		if s.cutBy(boundary) {
			operations += s.operations
		}
	}
	return operations
}
