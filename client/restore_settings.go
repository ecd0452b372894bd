package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/kv"
)

// restoreSettings leaves a note for each that the cluster refuses. It never lowers replicas: a test cluster's backup
// must not take copies away from the cluster that it is restored into.
func (r *restore) restoreSettings(ctx context.Context) error {
	present, err := r.Settings(ctx)
	if err != nil {
		return err
	}
	var refused []backup.Setting
	for _, wanted := range r.source.Settings {
		var current string
		if i := slices.IndexFunc(present, func(s Setting) bool { return s.Name == wanted.Name }); i >= 0 {
			current = present[i].Value
		}
		switch {
		case wanted.Value == current:
		case wanted.Name == "replicas" && wanted.Value < current: // Each is one digit.
			r.note(wanted, "the cluster has "+current+", and a restore never lowers it")
		default:
			if err := r.set(ctx, wanted); errors.Is(err, ErrInvalid) {
				refused = append(refused, wanted)
			} else if err != nil {
				return err
			}
		}
	}
	// One may be allowed only now that another has changed.
	for _, wanted := range refused {
		if err := r.set(ctx, wanted); errors.Is(err, ErrInvalid) {
			r.note(wanted, kv.Reason(err))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (r *restore) set(ctx context.Context, s backup.Setting) error {
	r.tracker.step()
	return r.conn.Set(ctx, s.Name, s.Value)
}

func (r *restore) note(s backup.Setting, reason string) {
	r.notes = append(r.notes, fmt.Sprintf("%s was %s, which is not restored: %s", s.Name, s.Value, reason))
}
