package rpc

import "testing"

func TestOnlyACloggedConnectionsSuccessorGetsLonger(t *testing.T) {
	for name, old := range map[string]struct {
		written, reads int64
		longer         bool
	}{
		"idle":    {written: 100, reads: 5},
		"busy":    {written: 1 << 30, reads: 1 << 20},
		"clogged": {written: 1 << 20, reads: 5, longer: true},
	} {
		dropped, successor := NewWatchdog(), NewWatchdog()
		dropped.written.Store(old.written)
		dropped.reads.Store(old.reads)
		successor.Inherit(dropped)
		if longer := successor.grace > dropped.grace; longer != old.longer {
			t.Errorf("after a connection that was %s, the grace is %v", name, successor.grace)
		}
	}
}
