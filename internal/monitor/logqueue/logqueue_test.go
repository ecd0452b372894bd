package logqueue

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"
)

// stalled gives a logger whose output takes one line, and then no more until resume is called.
func stalled() (log *zap.Logger, lines *observer.ObservedLogs, resume func()) {
	out, lines := observer.New(zap.InfoLevel)
	reading := make(chan struct{})
	out = zapcore.RegisterHooks(out, func(zapcore.Entry) error {
		<-reading
		return nil
	})
	return Wrap(zap.New(out)), lines, func() { close(reading) }
}

func TestAStalledLogHoldsUpNobodyAndCountsWhatItDrops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, lines, resume := stalled()
		const total = 10_000
		for i := range total {
			log.With(zap.Int("number", i)).Info("line", zap.String("text", strings.Repeat("x", 1000)))
		}
		if err := log.Sync(); !errors.Is(err, errStalled) {
			t.Errorf("Sync gave %v", err)
		}
		resume()
		if err := log.Sync(); err != nil {
			t.Fatal(err)
		}
		all := lines.All()
		kept, last := all[:len(all)-1], all[len(all)-1]
		for i, line := range kept {
			if number := line.ContextMap()["number"]; number != int64(i) {
				t.Fatalf("line %d has the number %v", i, number)
			}
		}
		if len(kept) < 1000 || 1000*len(kept) > maxBytes || last.ContextMap()["count"] != int64(total-len(kept)) {
			t.Errorf("%d lines were kept, and then came %q %v", len(kept), last.Message, last.ContextMap())
		}
	})
}

func TestTheLastLineIsWrittenBeforeTheProcessEnds(t *testing.T) {
	out, lines := observer.New(zap.InfoLevel)
	log := Wrap(Wrap(zap.New(out, zap.WithFatalHook(zapcore.WriteThenPanic))))
	defer func() {
		if recover() == nil || lines.Len() != 2 {
			t.Errorf("the log has %v", lines.All())
		}
	}()
	log.Debug("unwanted")
	log.Info("first")
	log.Fatal("last")
}

func TestAWaitingLineKeepsItsValues(t *testing.T) {
	log, lines, resume := stalled()
	var changing strings.Builder
	changing.WriteString("then")
	log.Info("ahead")
	log.Info("waiting", zap.Stringer("value", &changing))
	changing.WriteString(" and now")
	resume()
	if err := log.Sync(); err != nil || lines.All()[1].ContextMap()["value"] != "then" {
		t.Errorf("the log has %v, and Sync gave %v", lines.All(), err)
	}
}
