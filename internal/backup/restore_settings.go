package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
)

// restoreSettings applies the backup's settings, and leaves a note for each that the cluster refuses. It never lowers
// replicas: a test cluster's backup must not take copies away from the cluster that it is restored into.
func (r *restore) restoreSettings(ctx context.Context) error {
	present, err := r.conn.Admin.Settings(ctx)
	if err != nil {
		return err
	}
	var refused []Setting
	for _, wanted := range r.source.Settings {
		var current string
		if i := slices.IndexFunc(present, func(s *api.Setting) bool { return s.Name == wanted.Name }); i >= 0 {
			current = present[i].Value
		}
		switch {
		case wanted.Value == current:
		case wanted.Name == "replicas" && isLess(wanted.Value, current):
			r.noteSetting(wanted, "the cluster has "+current+", and a restore never lowers it")
		default:
			if err := r.set(ctx, wanted); errors.Is(err, kv.ErrInvalid) {
				refused = append(refused, wanted)
			} else if err != nil {
				return err
			}
		}
	}
	// A setting that was refused may be allowed now that another has changed.
	for _, wanted := range refused {
		if err := r.set(ctx, wanted); errors.Is(err, kv.ErrInvalid) {
			r.noteSetting(wanted, kv.Reason(err))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (r *restore) set(ctx context.Context, s Setting) error {
	r.tracker.step()
	_, err := kv.Order(ctx, r.conn.Admin, kv.Once, api.AdminClient.Set, &api.SetRequest{Name: []byte(s.Name), Value: []byte(s.Value)})
	return err
}

// isLess reports whether two settings are numbers, and the first is the smaller.
func isLess(a, b string) bool {
	x, errA := strconv.Atoi(a)
	y, errB := strconv.Atoi(b)
	return errA == nil && errB == nil && x < y
}

func (r *restore) noteSetting(s Setting, reason string) {
	r.note("%s was %s, which is not restored: %s", s.Name, s.Value, reason)
}

// note adds to what the user is told at the end.
func (r *restore) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}
