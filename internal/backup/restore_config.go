package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
)

// A backup knows nothing of what was revoked after it was taken, so a restore never lets anybody in.

// restoreBars adds the backup's bars to the cluster's own, and leaves a note for each that the cluster refuses.
func (r *restore) restoreBars(ctx context.Context) error {
	present, err := readBars(ctx, r.conn.Admin)
	if err != nil {
		return err
	}
	for _, bar := range r.Backup.Barred {
		if slices.Contains(present, bar) {
			continue
		}
		_, err := r.conn.Admin.Bar(ctx, &api.Certificate{Fingerprint: bar.Fingerprint, User: bar.User})
		if errors.Is(err, kv.ErrInvalid) {
			r.note("the certificate %s was barred, which is not restored: %s", bar.Fingerprint, kv.Reason(err))
		} else if err != nil {
			return fmt.Errorf("bar: %w", err)
		}
		r.tracker.step()
	}
	return nil
}

// restoreGrants deals with the backup's grants that the cluster lacks. If the backup is from this cluster, they have been
// revoked since, and are left out. Any other cluster cannot tell, and gets them withheld.
func (r *restore) restoreGrants(ctx context.Context) error {
	lacking, err := r.lackingGrants(ctx)
	if err != nil {
		return err
	}
	if r.Backup.Cluster == r.conn.Admin.ClusterID() {
		r.noteUsers("grants of %s have been revoked since the backup, and are not restored", lacking)
		return nil
	}
	for _, grant := range lacking {
		grant.Withheld = true
		if err := r.conn.Admin.Grant(ctx, grant); err != nil {
			return err
		}
		r.tracker.step()
	}
	withheld, err := r.conn.Admin.Withheld(ctx)
	r.noteUsers("grants of %s are withheld, in case they were revoked after the backup; "+
		"check shardctl grants, and run shardctl reinstate", withheld)
	return err
}

func (r *restore) lackingGrants(ctx context.Context) (lacking []*api.Grant, err error) {
	present, err := r.conn.Admin.Grants(ctx)
	if err != nil {
		return nil, err
	}
	for _, g := range r.Backup.Grants {
		right, err := kv.ParseRight(g.Right)
		if err != nil {
			return nil, err
		}
		same := func(p *api.Grant) bool {
			return p.User == g.User && p.Right == right && bytes.Equal(p.Prefix, g.Prefix)
		}
		if !slices.ContainsFunc(present, same) {
			lacking = append(lacking, &api.Grant{User: g.User, Right: right, Prefix: g.Prefix})
		}
	}
	return lacking, nil
}

// noteUsers leaves a note that names the users of some grants, if there are any. The grants are in order of user.
func (r *restore) noteUsers(format string, grants []*api.Grant) {
	var users []string
	for _, grant := range grants {
		users = append(users, grant.User)
	}
	if len(users) > 0 {
		r.note(format, english.WordSeries(slices.Compact(users), "and"))
	}
}

// restoreSettings applies the backup's settings, and leaves a note for each that the cluster refuses. It never lowers
// replicas: a test cluster's backup must not take copies away from the cluster that it is restored into.
func (r *restore) restoreSettings(ctx context.Context) error {
	r.tracker.enter(stageFinishing)
	present, err := r.conn.Admin.Settings(ctx)
	if err != nil {
		return err
	}
	const notRestored = "%s was %s, which is not restored: %s"
	var refused []Setting
	for _, wanted := range withHistoryMax(r.Backup.Settings) {
		var current string
		if i := slices.IndexFunc(present, func(s *api.Setting) bool { return s.Name == wanted.Name }); i >= 0 {
			current = present[i].Value
		}
		switch {
		case wanted.Value == current:
		case wanted.Name == "replicas" && isLess(wanted.Value, current):
			r.note(notRestored, wanted.Name, wanted.Value, "the cluster has "+current+", and a restore never lowers it")
		case r.etcd && !r.Backup.Etcd && strings.HasPrefix(wanted.Name, "history") && isShorter(wanted.Value, current):
			r.note(notRestored, wanted.Name, wanted.Value, "the cluster has "+current+", and etcd's clients expect a longer history")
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
			r.note(notRestored, wanted.Name, wanted.Value, kv.Reason(err))
		} else if err != nil {
			return err
		}
	}
	return nil
}

// withHistoryMax completes the settings of a backup from before history-max. Whoever had shortened history wants old values
// gone as soon as before.
func withHistoryMax(settings []Setting) []Setting {
	const defaultHistory = 5 * time.Minute
	if slices.ContainsFunc(settings, func(s Setting) bool { return s.Name == "history-max" }) {
		return settings
	}
	for _, s := range settings {
		if length, err := time.ParseDuration(s.Value); s.Name == "history" && err == nil && length < defaultHistory {
			return append(slices.Clone(settings), Setting{Name: "history-max", Value: s.Value})
		}
	}
	return settings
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

// isShorter is isLess for lengths of time.
func isShorter(a, b string) bool {
	x, errA := time.ParseDuration(a)
	y, errB := time.ParseDuration(b)
	return errA == nil && errB == nil && x < y
}

// note adds to what the user is told at the end.
func (r *restore) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}
