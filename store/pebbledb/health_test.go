package pebbledb

import (
	"bytes"
	"errors"
	"fmt"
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

	"github.com/shardd/shardd/internal/test/expect"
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

// hang stands for the end of the process, on whichever goroutine that comes.
type hang chan string

func (h hang) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	h <- fmt.Sprint(entry.Message, ": ", fields[0].Interface)
	select {}
}

func (h hang) logger() *zap.Logger { return zap.NewNop().WithOptions(zap.WithFatalHook(h)) }

func TestFailedSyncStopsTheNode(t *testing.T) {
	commit := func(e *Engine) {
		b := e.NewBatch(0)
		b.Set([]byte("i"), nil)
		b.Commit(true)
	}
	changeLogs := func(e *Engine) { _ = e.db.Flush() }
	for name, c := range map[string]struct {
		action func(*Engine)
		fails  errorfs.OpKind
	}{
		"syncing a commit":     {commit, errorfs.OpFileSyncData},
		"writing a commit":     {commit, errorfs.OpFileWrite},
		"syncing an old log":   {changeLogs, errorfs.OpFileSyncData},
		"ending an old log":    {changeLogs, errorfs.OpFileWrite},
		"reusing a log":        {changeLogs, errorfs.OpReuseForWrite},
		"syncing a log's name": {changeLogs, errorfs.OpFileSync},
	} {
		var broken atomic.Bool
		disk := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == c.fails && broken.CompareAndSwap(true, false) {
				return syscall.EIO
			}
			return nil
		}))
		ended := make(hang, 2)
		e, err := Open("data", Options{Memory: 1, FS: disk, Logger: ended.logger()})
		expect.NoError(t, err)
		broken.Store(true)
		go func() {
			c.action(e)
			ended <- "it went on"
		}()
		if message := <-ended; !strings.Contains(message, "check the disk") {
			t.Errorf("%s failed, and %s", name, message)
		}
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
	expect.NoError(t, e.Close())
	logs, err := filepath.Glob(filepath.Join(path, pebbleFolder, "*.log"))
	expect.NoError(t, err)
	newest := logs[len(logs)-1]
	data, err := os.ReadFile(newest)
	expect.NoError(t, err)
	data[20_000] ^= 1
	expect.NoError(t, os.WriteFile(newest, data, 0o600))
	if _, err := Open(path, Options{Memory: 1}); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
}

func TestALastingFaultStopsTheNode(t *testing.T) {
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
			if reportFor(faultTimeout) || logs.Len() != int(faultTimeout/faultInterval) {
				t.Fatalf("trouble within the limit stopped the node, or logged %d lines", logs.Len())
			}
			now = now.Add(2 * faultInterval)
			if reportFor(faultTimeout) {
				t.Fatal("trouble that had passed still counted")
			}
			if !reportFor(time.Second) {
				t.Fatal("trouble past the limit did not stop the node")
			}
		})
	}
}
