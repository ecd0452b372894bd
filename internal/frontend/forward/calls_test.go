package forward

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAJobLastsWhileItStepsOrIsPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := NewJob(t.Context())
		defer job.Stall.Close()
		for range 3 {
			time.Sleep(DefaultTimeout - time.Second)
			job.Step()
		}
		job.Stall.Pause()
		time.Sleep(time.Hour)
		if err := job.Err(); err != nil {
			t.Error(err)
		}
	})
}
