package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/shardd/shardd/internal/kv"
)

// A backup knows nothing of what was revoked after it was taken, so a restore never lets anybody in.

// restoreBars adds to the cluster's own. It leaves a note for each that the cluster refuses.
func (r *restore) restoreBars(ctx context.Context) error {
	present, err := r.Bars(ctx)
	if err != nil {
		return err
	}
	for _, bar := range r.source.Barred {
		if slices.Contains(present, Certificate(bar)) {
			continue
		}
		if _, err := r.Bar(ctx, Certificate(bar)); errors.Is(err, ErrInvalid) {
			r.notes = append(r.notes, fmt.Sprintf("the certificate %s was barred, which is not restored: %s", bar.Fingerprint, kv.Reason(errors.Unwrap(err))))
		} else if err != nil {
			return err
		}
		r.tracker.step()
	}
	return nil
}

// restoreGrants leaves the cluster's own as they are. The cluster that the backup is from has revoked any that it
// lacks. Any other cannot tell, and gets them withheld.
func (r *restore) restoreGrants(ctx context.Context) error {
	lacking, err := r.lackingGrants(ctx)
	if err != nil {
		return err
	}
	if r.source.Cluster == r.conn.ClusterID() {
		r.noteUsers("grants of %s have been revoked since the backup, and are not restored", lacking)
		return nil
	}
	for _, grant := range lacking {
		withheld := grant.proto()
		withheld.Withheld = true
		if err := r.conn.Grant(ctx, withheld); err != nil {
			return err
		}
		r.tracker.step()
	}
	withheld, err := r.Withheld(ctx)
	r.noteUsers("grants of %s are withheld, in case they were revoked after the backup; check shardctl grants, and run shardctl reinstate", withheld)
	return err
}

func (r *restore) lackingGrants(ctx context.Context) (lacking []Grant, err error) {
	present, err := r.Grants(ctx)
	if err != nil {
		return nil, err
	}
	for _, g := range r.source.Grants {
		grant := Grant{User: g.User, Prefix: string(g.Prefix)}
		if err := grant.Right.UnmarshalText([]byte(g.Right)); err != nil {
			return nil, err
		}
		if !slices.Contains(present, grant) {
			lacking = append(lacking, grant)
		}
	}
	return lacking, nil
}

// noteUsers names the users of some grants, which are in order of user, if there are any.
func (r *restore) noteUsers(format string, grants []Grant) {
	var users []string
	for _, grant := range grants {
		users = append(users, grant.User)
	}
	if len(users) > 0 {
		r.notes = append(r.notes, fmt.Sprintf(format, english.WordSeries(slices.Compact(users), "and")))
	}
}
