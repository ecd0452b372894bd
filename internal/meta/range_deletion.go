package meta

import (
	"errors"
	"slices"
	"sort"

	"github.com/shardd/shardd/api"
)

// RangeDeletionsWithin cuts a transaction's range deletions down to a range.
func RangeDeletionsWithin(deletions []*api.RangeDeletion, keys Range) (within []*api.RangeDeletion) {
	for _, d := range reaching(deletions, keys.Start) {
		shared := RangeFrom(d.Span).Intersect(keys)
		if shared.Empty() {
			break
		}
		within = append(within, &api.RangeDeletion{Span: shared.Proto(), Place: d.Place, Lease: d.Lease, LeaseClosed: d.LeaseClosed})
	}
	return within
}

// DeletesIn reports whether any of a transaction's range deletions reaches into a range.
func DeletesIn(deletions []*api.RangeDeletion, keys Range) bool {
	rest := reaching(deletions, keys.Start)
	return len(rest) > 0 && RangeFrom(rest[0].Span).Overlaps(keys)
}

// reaching leaves out the deletions that end at or below a key.
func reaching(deletions []*api.RangeDeletion, key string) []*api.RangeDeletion {
	return deletions[sort.Search(len(deletions), func(i int) bool {
		end := deletions[i].Span.End
		return len(end) == 0 || string(end) > key
	}):]
}

func checkRangeDeletions(t *api.Transaction) error {
	if len(t.RangeDeletions) == 0 {
		return nil
	}
	spans := make([]*api.Span, len(t.RangeDeletions))
	for i, d := range t.RangeDeletions {
		if len(d.Span.GetStart()) == 0 || (d.Lease == 0) != (d.LeaseClosed == 0) {
			return errors.New("a range deletion needs a first key, and with a lease the revision at which that was closed")
		}
		spans[i] = d.Span
	}
	if err := CheckSpans(spans); err != nil {
		return err
	}
	undone := func(op *api.Write) bool {
		return (op.Kind == api.Write_PUT || op.Kind == api.Write_ADD) && DeletesIn(t.RangeDeletions, Only(string(op.Key)))
	}
	if slices.ContainsFunc(t.Then, undone) {
		return errors.New("a transaction cannot put a key in a range that it deletes")
	}
	return nil
}
