package main

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// metric is something that is measured, with the way to write it.
type metric struct {
	name string
	unit unit
}

type unit int

const (
	// A count is of events, and adds up over the rounds. A number is of things, and does not.
	count unit = iota
	number
	perSecond
	seconds
	bytes
	bytesPerSecond
	percent
	factor
)

var (
	rate         = metric{"rate", perSecond}
	median       = metric{"median", seconds}
	p99          = metric{"p99", seconds}
	longestPause = metric{"longest pause", seconds}
	failedCalls  = metric{"errors", count}
	elections    = metric{"elections", count}
	finalShards  = metric{"shards at the end", number}
)

// figure is one measurement.
type figure struct {
	metric
	value float64
}

func (f figure) String() string { return f.unit.format(f.value) }

func (u unit) format(value float64) string {
	switch u {
	case perSecond:
		return humanize.Comma(int64(value)) + "/s"
	case seconds:
		return threeDigits(time.Duration(value * float64(time.Second))).String()
	case bytes:
		return humanize.IBytes(uint64(value))
	case bytesPerSecond:
		return humanize.IBytes(uint64(value)) + "/s"
	case percent:
		return fmt.Sprintf("%.3g%%", value)
	case factor:
		return fmt.Sprintf("%.3gx", value)
	default:
		return humanize.Comma(int64(value))
	}
}

func threeDigits(d time.Duration) time.Duration {
	step := time.Duration(1)
	for d/step >= 1000 {
		step *= 10
	}
	return d.Round(step)
}

// reference is what a target's bound is a multiple of.
type reference int

const (
	absolute reference = iota
	ofEtcd
	ofBaseline
)

// target is a bound on one of shardd's figures.
type target struct {
	metric    metric
	upper     bool
	bound     float64
	reference reference
}

func atLeast(m metric, bound float64, of reference) target { return target{m, false, bound, of} }

func atMost(m metric, bound float64, of reference) target { return target{m, true, bound, of} }

// metBy takes the figure itself for an absolute target, and its ratio to the reference for any other.
func (t target) metBy(value float64) bool {
	if t.upper {
		return value <= t.bound
	}
	return value >= t.bound
}

func (t target) String() string {
	sign := ">= "
	if t.upper {
		sign = "<= "
	}
	if t.reference == absolute {
		return sign + t.metric.unit.format(t.bound)
	}
	return sign + factor.format(t.bound)
}
