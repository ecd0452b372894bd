package quota

import (
	"testing"
	"time"

	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

func TestADiskIsJudgedByItsReadings(t *testing.T) {
	const history = time.Minute
	var l Local
	for _, step := range []struct {
		what         string
		at           time.Duration
		free, stored int64
		want         wire.DiskState
	}{
		{"the reserve is free", 0, 100, 900, wire.DiskState_DISK_OK},
		{"it is not", 0, 99, 901, wire.DiskState_DISK_FULL},
		{"a little more is no relief", 0, 124, 876, wire.DiskState_DISK_FULL},
		{"a quarter more is", 0, 125, 875, wire.DiskState_DISK_OK},
		{"another program takes all but the ballast", 0, 0, 875, wire.DiskState_DISK_FULL},
		{"deletes take more than that", 0, 0, 886, wire.DiskState_DISK_CRITICALLY_FULL},
		{"GC gives it back", 0, 20, 860, wire.DiskState_DISK_FULL},
		{"deletes take half again", time.Hour, 4, 876, wire.DiskState_DISK_CRITICALLY_FULL},
		{"GC may still come", time.Hour + history, 4, 876, wire.DiskState_DISK_CRITICALLY_FULL},
		{"it found nothing, so only deletes can help", time.Hour + 2*history, 4, 876, wire.DiskState_DISK_FULL},
	} {
		l.Read(store.Space{Free: step.free, Capacity: 1000, Reserve: 100, Stored: step.stored, Ballast: 10})
		l.Judge(step.at, history, time.Second)
		if l.State() != step.want {
			t.Fatalf("%s: the disk is %v, want %v", step.what, l.State(), step.want)
		}
	}
}
