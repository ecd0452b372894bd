package flow

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestStallTimerCancelsOnlyWorkThatMakesNoProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errStalled := errors.New("stalled")
		ctx, stall := WithStallTimer(t.Context(), time.Second, errStalled)
		defer stall.Close()
		for range 10 {
			time.Sleep(900 * time.Millisecond)
			stall.Reset(time.Second)
		}
		stall.Pause()
		time.Sleep(time.Hour)
		if ctx.Err() != nil {
			t.Fatalf("cancelled despite progress and a pause: %v", context.Cause(ctx))
		}
		stall.Reset(time.Minute)
		began := time.Now()
		<-ctx.Done()
		if waited := time.Since(began); waited != time.Minute || !errors.Is(context.Cause(ctx), errStalled) {
			t.Errorf("cancelled after %v with %v", waited, context.Cause(ctx))
		}
	})
}

func TestClosingAStallTimerIsNoStall(t *testing.T) {
	ctx, stall := WithStallTimer(t.Context(), time.Hour, errors.New("stalled"))
	stall.Close()
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		t.Errorf("the cause is %v", cause)
	}
}
