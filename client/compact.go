package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
)

// Compaction is how far one node has got with [Admin.Compact].
type Compaction struct {
	Node NodeID
	// Cleaning counts its replicas that are still deleting versions older than the history. It then goes through its
	// files, of which Share, from 0 to 1, are behind it.
	Cleaning int
	Share    float64
	// BeforeBytes is the space that it took on its disk at the start, and AfterBytes what it takes now.
	BeforeBytes, AfterBytes int64
	// Done says that it has finished, and Err why it could not.
	Done bool
	Err  error
}

// Compact gives unused disk space back on every node, and returns how each ended, in order of id. It drops all history
// that is older than the history setting, whatever history-max says, unless a reader holds it. Calls go on meanwhile.
// Unless progress is nil, it is told how far all have got a few times a second.
//
// A node that is down or fails does not stop the others. The error is then [ErrUnknownOutcome] if any has freed space
// or may have. It is always safe to repeat.
func (a *Admin) Compact(ctx context.Context, progress func([]Compaction)) ([]Compaction, error) {
	var nodes []Compaction
	began := false
	err := a.conn.Admin.Compact(ctx, func(report *api.Compaction) {
		id := NodeID(report.Node)
		i, known := slices.BinarySearchFunc(nodes, id, func(c Compaction, id NodeID) int { return cmp.Compare(c.Node, id) })
		if !known {
			nodes = slices.Insert(nodes, i, Compaction{Node: id})
		}
		nodes[i].update(report)
		began = began || report.Failure == ""
		if progress != nil {
			progress(slices.Clone(nodes))
		}
	})
	for _, node := range nodes {
		err = cmp.Or(err, node.Err)
	}
	if err != nil && began {
		err = kv.AsUnknownOutcome(err, "no key was changed, and compact is safe to repeat")
	}
	return nodes, kv.Prefixed("compact", err)
}

// update takes a node's latest report. BeforeBytes stays that of the first report, even if the compaction starts over.
func (c *Compaction) update(report *api.Compaction) {
	*c = Compaction{
		Node: c.Node, Cleaning: int(report.Cleaning), Share: report.Share, Done: report.Done,
		BeforeBytes: cmp.Or(c.BeforeBytes, report.BeforeBytes), AfterBytes: cmp.Or(report.UsedBytes, c.AfterBytes),
	}
	if report.Failure == "" {
		return
	}
	kind := ErrUnavailable
	if report.NoSpace {
		kind = ErrNoSpace
	}
	c.Err = fmt.Errorf("%w: %v was not compacted: %s", kind, c.Node, report.Failure)
}
