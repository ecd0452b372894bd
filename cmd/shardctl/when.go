package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
)

// when is a point in the past as it was typed: a revision, a time, or so long ago. The zero value is the present.
type when struct {
	revision int64
	time     *time.Time
	ago      *time.Duration
}

const whenForms = "a revision, a time such as 2027-01-04T09:30:00Z, or how long ago, such as -20m"

func parseWhen(typed string) (when, error) {
	if revision, err := strconv.ParseInt(typed, 10, 64); err == nil && revision >= 0 {
		return when{revision: revision}, nil
	}
	if d, err := time.ParseDuration(typed); err == nil && strings.HasPrefix(typed, "-") {
		return when{ago: new(d.Abs())}, nil
	}
	// RFC 3339 allows small letters, and a space for the T.
	if t, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(typed), " ", "T", 1)); err == nil {
		return when{time: &t}, nil
	}
	return when{}, errors.New("give " + whenForms + "; a time needs its zone, and a length of time its minus sign")
}

// add adds a flag that sets w.
func (w *when) add(cmd *cobra.Command, name, usage string) {
	cmd.Flags().Func(name, usage+" `WHEN`: a revision, an RFC 3339 time, or how long ago, as in -20m", func(typed string) (err error) {
		*w, err = parseWhen(typed)
		return err
	})
}

// addAt adds the flag --at, for a read of the past.
func (w *when) addAt(cmd *cobra.Command) { w.add(cmd, "at", "read the keys as they were at") }

// revisionOf returns the revision that a when names, or 0 for the present. Only the cluster can tell that for a time.
func (a *app) revisionOf(ctx context.Context, db *client.Client, w when) (int64, error) {
	return within(ctx, a.timeout, func(ctx context.Context) (int64, error) {
		switch {
		case w.time != nil:
			return db.RevisionAt(ctx, *w.time)
		case w.ago != nil:
			return db.RevisionAgo(ctx, *w.ago)
		default:
			return w.revision, nil
		}
	})
}
