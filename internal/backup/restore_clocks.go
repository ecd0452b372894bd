package backup

import (
	"cmp"
	"context"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// clockLead is how far the time of a backup lies in the future of the cluster that restores it, whose time is now.
// The zero value is a backup from the past.
type clockLead struct {
	by  time.Duration
	now meta.Time
}

// clusterTime is the latest time of day that any node has reported.
func clusterTime(nodes []*api.NodeStatus) (latest meta.Time) {
	for _, n := range nodes {
		latest = max(latest, meta.Time(n.Time))
	}
	return latest
}

// measureClockLead sets r.ahead if the backup's time lies in this cluster's future. Without a correction, the backup's keys
// would then outlive their time to live.
func (r *restore) measureClockLead(ctx context.Context) error {
	const tolerance = 2 * time.Second
	survey, err := r.conn.Admin.Survey(ctx, &api.SurveyRequest{Shard: uint64(meta.SystemShard)})
	if err != nil {
		return err
	}
	now := clusterTime(survey.GetNodes())
	// In format 1 the revision was the time.
	by := cmp.Or(r.source.Time, meta.Time(r.source.Revision)).Sub(now)
	if now == 0 || by <= tolerance {
		return nil
	}
	r.note("the backup's clocks were %v ahead of this cluster's, so expiries were brought forward to match", by.Round(time.Second))
	r.ahead = clockLead{by: by, now: now}
	return nil
}

// correct brings a row's expiry forward. The row keeps its time to live from now, or the time that it had left at the
// backup if that is longer.
func (l clockLead) correct(row meta.Row) meta.Row {
	if latest := l.now.Add(row.TTL); l.by != 0 && row.Expires > latest {
		row.Expires = max(latest, row.Expires.Add(-l.by))
	}
	return row
}
