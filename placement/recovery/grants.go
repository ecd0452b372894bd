package recovery

import "github.com/shardd/shardd/internal/wire"

// heirsRecord is the cluster record that the system shard starts again with: the survivors' newest, with the others retired.
//
// A lone survivor, or fewer than half of the members, may have missed a revoke and cannot tell. So they withhold every grant.
func (l *Look) heirsRecord() *wire.Cluster {
	record := l.record.Retiring(l.down())
	if !l.record.KnownTo(len(l.nodes)) {
		for _, grant := range record.Grants {
			grant.Withheld = true
		}
	}
	return record
}
