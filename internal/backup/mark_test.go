package backup

import (
	"errors"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

func TestABackupKeepsOnlyASnapshotThatNoRestoreOverlaps(t *testing.T) {
	none, running := &api.RestoreMark{}, &api.RestoreMark{Backup: "b", Revision: 5}
	finished := &api.RestoreMark{Backup: "b", Revision: 9, Finished: true}
	for name, c := range map[string]struct {
		marks []*api.RestoreMark
		// kept counts the pins up to the one that is kept. It is 0 for a refusal.
		kept meta.Revision
	}{
		"no restore":                  {[]*api.RestoreMark{none, none}, 1},
		"an earlier one":              {[]*api.RestoreMark{finished, finished}, 1},
		"the system shard goes down":  {[]*api.RestoreMark{finished, none, none}, 2},
		"one that begins":             {[]*api.RestoreMark{none, running}, 0},
		"one that ends":               {[]*api.RestoreMark{running, finished}, 0},
		"one that begins and ends":    {[]*api.RestoreMark{none, finished, finished}, 2},
		"one that ends, then another": {[]*api.RestoreMark{none, finished, running}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var pins, released meta.Revision
			at, _, err := pinBetweenRestores(
				func() (meta.Revision, func(), error) {
					pins++
					return pins, func() { released++ }, nil
				},
				func() (*api.RestoreMark, error) {
					mark := c.marks[0]
					c.marks = c.marks[1:]
					return mark, nil
				},
			)
			if at != c.kept || errors.Is(err, kv.ErrInvalid) != (c.kept == 0) || pins-released != min(c.kept, 1) {
				t.Errorf("it gave pin %d and %v, and released %d of %d pins; want pin %d", at, err, released, pins, c.kept)
			}
		})
	}
}
