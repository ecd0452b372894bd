package rig

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// Built is the path of a program that make has put in bin. Every package with tests lies two folders below that.
func Built(name string) string { return expect.Must(filepath.Abs(filepath.Join("../../bin", name))) }

// Ports reserves a block of loopback ports for the length of a test.
func Ports(t *testing.T) *processes.Ports {
	t.Helper()
	ports, err := processes.ReservePorts()
	expect.NoError(t, err)
	t.Cleanup(ports.Release)
	return ports
}

// Background runs a program until the test ends, and shows the end of its output if the test fails.
func Background(t *testing.T, program string, args ...string) *processes.Process {
	t.Helper()
	p, err := processes.StartProcess(filepath.Join(t.TempDir(), "log"), program, args...)
	expect.NoError(t, err)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("--- %s\n%s", filepath.Base(program), p.LogTail())
		}
	})
	return p
}

// Await calls check until it returns nil, and ends the test if that takes too long.
func Await(t *testing.T, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Generous)
	defer cancel()
	expect.NoError(t, processes.Await(ctx, check))
}
