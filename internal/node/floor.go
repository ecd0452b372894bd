package node

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// readingsPerRetention makes retry records overstay by at most a sixteenth.
const readingsPerRetention = 16

// floor is the time of birth below which a leader lets its shards forget writes. It is what the clock read a retention
// ago by elapsed time, so a leap of the cluster's clock makes no recent write look old.
type floor struct {
	revision meta.Revision
	// readings is the later ones, oldest first.
	readings []Time
}

func (f *floor) tick(c *clock, retention time.Duration) {
	now := c.machine.Elapsed
	if last := len(f.readings) - 1; last < 0 || now-f.readings[last].Elapsed >= retention/readingsPerRetention {
		f.readings = append(f.readings, Time{Wall: c.now, Elapsed: now})
	}
	for len(f.readings) > 0 && now-f.readings[0].Elapsed >= retention {
		f.revision, f.readings = f.readings[0].Wall, f.readings[1:]
	}
}
