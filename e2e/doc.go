// Package e2e holds the tests of the whole: real shardd and shardctl processes on loopback, and the shape of the source.
//
// The tests build the programs themselves, which go test's cache cannot see, so run them with -count=1.
package e2e
