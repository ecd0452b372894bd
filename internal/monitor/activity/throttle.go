package activity

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"
)

const (
	// maxSources is how many sources have a limit of their own. Any further ones share one.
	maxSources = 256
	// reportPause is how long after a line is left out the count of such lines is logged.
	reportPause = 10 * time.Second
	// maxNamed is how many sources such a count names.
	maxNamed = 5
)

// limit allows a burst of lines, and then one line in each pause.
type limit struct {
	burst int
	pause time.Duration
}

func (l limit) limiter() *rate.Limiter { return rate.NewLimiter(rate.Every(l.pause), l.burst) }

// limits has a limit for each source, so that a flood from one hides no other, and a limit for all together.
type limits struct{ each, all limit }

var (
	refusalLimits = limits{each: limit{1000, 100 * time.Millisecond}, all: limit{5000, 10 * time.Millisecond}}
	slowLimits    = limits{each: limit{3, 10 * time.Second}, all: limit{20, time.Second}}
)

// source is a caller without its port, since a new connection must not bring a new allowance.
type source struct{ user, host string }

// allowance is what a source may still log, and how many of its lines have been left out since the last report.
type allowance struct {
	*rate.Limiter
	omitted int64
}

// throttle bounds the rate of one kind of line, and logs how many it has left out.
type throttle struct {
	out *zap.Logger
	// message is that of the line with the counts.
	message string
	each    limit

	mu  sync.Mutex
	all *rate.Limiter
	// sources has the zero source for those that found it full.
	sources map[source]*allowance
	// swept is when the idle sources were last forgotten.
	swept time.Time
	// reporter is the timer for the next report, or nil while no line has been left out.
	reporter *time.Timer
}

func newThrottle(out *zap.Logger, message string, l limits) *throttle {
	return &throttle{out: out, message: message, each: l.each, all: l.all.limiter(), sources: map[source]*allowance{}}
}

// allow reports whether a caller's line may be logged now. If not, the line is counted for the next report.
func (t *throttle) allow(caller Caller) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	own := t.allowanceOf(source{user: caller.User, host: caller.host()})
	if own.Allow() && t.all.Allow() {
		return true
	}
	own.omitted++
	if t.reporter == nil {
		t.reporter = time.AfterFunc(reportPause, t.report)
	}
	return false
}

func (t *throttle) allowanceOf(from source) *allowance {
	if t.sources[from] == nil && len(t.sources) >= maxSources {
		t.forgetIdle()
	}
	if t.sources[from] == nil && len(t.sources) >= maxSources {
		from = source{}
	}
	if t.sources[from] == nil {
		t.sources[from] = &allowance{Limiter: t.each.limiter()}
	}
	return t.sources[from]
}

// forgetIdle drops the sources whose allowance is as good as new. It looks at most once a second.
func (t *throttle) forgetIdle() {
	if time.Since(t.swept) < time.Second {
		return
	}
	t.swept = time.Now()
	maps.DeleteFunc(t.sources, func(_ source, a *allowance) bool { return a.omitted == 0 && a.Tokens() >= float64(a.Burst()) })
}

// report logs how many lines have been left out, if any, and from which sources most of them came.
func (t *throttle) report() {
	if total, most := t.takeOmitted(); total > 0 {
		t.out.Warn(t.message, zap.Int64("count", total), zap.Strings("most_from", most))
	}
}

// takeOmitted counts the lines that have been left out, and starts the count anew.
func (t *throttle) takeOmitted() (total int64, most []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reporter == nil {
		return 0, nil
	}
	t.reporter.Stop()
	t.reporter = nil
	mostFirst := func(a, b source) int { return cmp.Compare(t.sources[b].omitted, t.sources[a].omitted) }
	for _, from := range slices.SortedFunc(maps.Keys(t.sources), mostFirst) {
		own := t.sources[from]
		if own.omitted > 0 && len(most) < maxNamed {
			most = append(most, fmt.Sprintf("%v: %d", from, own.omitted))
		}
		total += own.omitted
		own.omitted = 0
	}
	return total, most
}

func (s source) String() string {
	if s == (source{}) {
		return "others"
	}
	return fmt.Sprintf("%.64q at %.64q", s.user, s.host)
}
