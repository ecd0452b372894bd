package meta

import "time"

// A cluster has three clocks, and each has a type of its own:
//
//	Revision  is the HLC, and orders writes. It never falls, so after a wrong clock it can stay ahead for good.
//	Time      is the time of day. Expiries and MVCC GC go by it, and it falls when the machines' clocks are put back.
//	Uptime    counts elapsed time. Transactions' deadlines and dedup records go by it, and no setting of a clock moves it.

// Time is the time of day, in microseconds since 1970.
type Time int64

// TimeOf converts a reading of a machine's clock.
func TimeOf(t time.Time) Time { return Time(t.UnixMicro()) }

// Add moves a time by a duration.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// Sub is the duration from an earlier time to t.
func (t Time) Sub(earlier Time) time.Duration { return microseconds(int64(t - earlier)) }

// Near reports whether two times are at most d apart.
func (t Time) Near(other Time, d time.Duration) bool { return t.Sub(other).Abs() <= d }

// Uptime is the microseconds for which any of a cluster's nodes has been running, from an arbitrary start.
type Uptime int64

// Add moves an uptime by a duration.
func (u Uptime) Add(d time.Duration) Uptime { return u + Uptime(d.Microseconds()) }

// Sub is the duration from an earlier uptime to u.
func (u Uptime) Sub(earlier Uptime) time.Duration { return microseconds(int64(u - earlier)) }

// Sub is how far r is ahead of another revision, as a duration.
func (r Revision) Sub(other Revision) time.Duration { return microseconds(int64(r - other)) }

// microseconds saturates at 140 years either way, so that two results can be added without overflow.
func microseconds(count int64) time.Duration {
	const most = int64(140 * 365 * 24 * time.Hour / time.Microsecond)
	return time.Duration(min(max(count, -most), most)) * time.Microsecond
}

// Sooner is the earlier of two readings of a clock, of which 0 means never.
func Sooner[T Revision | Time | Uptime](a, b T) T {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}
