package main

import (
	"errors"
	"io"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"github.com/shardd/shardd/internal/monitor/logqueue"
)

// newLogger writes for people on a terminal, and JSON anywhere else. It does not sample: noisy places limit themselves.
// The caller must Sync it at the end.
func newLogger(out io.Writer, level zap.AtomicLevel) *zap.Logger {
	form := zap.NewProductionEncoderConfig()
	form.EncodeTime = zapcore.ISO8601TimeEncoder
	form.EncodeDuration = zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(form)
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		form.EncodeLevel = zapcore.CapitalLevelEncoder
		encoder = zapcore.NewConsoleEncoder(form)
	}
	return logqueue.Wrap(zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(out)), level)))
}

// logLevel is the value of --log-level.
type logLevel struct{ zap.AtomicLevel }

func (l logLevel) Set(text string) error {
	level, err := zapcore.ParseLevel(text)
	if err != nil || level > zap.ErrorLevel {
		return errors.New("choose debug, info, warn or error")
	}
	l.SetLevel(level)
	return nil
}

func (logLevel) Type() string { return "level" }
