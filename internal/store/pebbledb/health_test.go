package pebbledb

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"
)

// watchedLogger's Fatal ends only the goroutine.
func watchedLogger() (*zap.Logger, *observer.ObservedLogs) {
	core, logs := observer.New(zap.WarnLevel)
	return zap.New(core, zap.WithFatalHook(zapcore.WriteThenGoexit)), logs
}

func stops(action func()) bool {
	result := make(chan bool)
	go func() {
		returned := false
		defer func() { result <- !returned }()
		action()
		returned = true
	}()
	return <-result
}

func TestFailedSyncStopsTheNode(t *testing.T) {
	var broken atomic.Bool
	disk := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if broken.Load() && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			return syscall.EIO
		}
		return nil
	}))
	logger, logs := watchedLogger()
	e, err := Open("data", Options{Memory: 1, FS: disk, Logger: logger})
	must(t, err)
	broken.Store(true)
	b := e.NewBatch(0)
	b.Set([]byte("i"), nil)
	if !stops(func() { b.Commit(true) }) || logs.FilterMessageSnippet("check the disk").Len() != 1 {
		t.Errorf("the commit returned, or logged %v", logs.All())
	}
}

func TestDamagedFirstLogIsReported(t *testing.T) {
	path := t.TempDir()
	e := mustOpen(t, path, nil)
	for i := range byte(100) {
		b := e.NewBatch(0)
		b.Set([]byte{'m', i}, bytes.Repeat([]byte{i}, 1000))
		b.Commit(true)
	}
	must(t, e.Close())
	logs, err := filepath.Glob(filepath.Join(path, pebbleFolder, "*.log"))
	must(t, err)
	newest := logs[len(logs)-1]
	data, err := os.ReadFile(newest)
	must(t, err)
	data[20_000] ^= 1
	must(t, os.WriteFile(newest, data, 0o600))
	if _, err := Open(path, Options{Memory: 1}); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
}

func TestLastingTroubleStopsTheNode(t *testing.T) {
	for name, report := range map[string]func(*health, time.Time){
		"errors": func(h *health, now time.Time) { h.backgroundError(errors.New("disk full"), now) },
		"stalls": func(h *health, now time.Time) { h.diskSlow(pebble.DiskSlowInfo{Duration: time.Hour}, now) },
	} {
		t.Run(name, func(t *testing.T) {
			logger, logs := watchedLogger()
			h, now := newHealth(logger, "data"), time.Unix(0, 0)
			reportFor := func(length time.Duration) bool {
				return stops(func() {
					for end := now.Add(length); now.Before(end); now = now.Add(10 * time.Millisecond) {
						report(h, now)
					}
				})
			}
			if reportFor(troubleLimit) || logs.Len() != int(troubleLimit/troubleInterval) {
				t.Fatalf("trouble within the limit stopped the node, or logged %d lines", logs.Len())
			}
			now = now.Add(2 * troubleInterval)
			if reportFor(troubleLimit) {
				t.Fatal("trouble that had passed still counted")
			}
			if !reportFor(time.Second) {
				t.Fatal("trouble past the limit did not stop the node")
			}
		})
	}
}
