// Package short marks what `go test -short` leaves out or cuts down, so that it covers every package within a minute.
package short

import "testing"

// Skip leaves out a test that takes seconds, such as one that waits for a timeout in real time.
func Skip(t testing.TB) {
	if testing.Short() {
		t.Helper()
		t.Skip("it takes too long for -short")
	}
}

// AtMost returns the number of seeds or repeats that a test should run: n, which -short lowers to limit.
func AtMost[N int | uint64](n, limit N) N {
	if testing.Short() {
		return min(n, limit)
	}
	return n
}
