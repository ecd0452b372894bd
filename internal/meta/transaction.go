package meta

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/shardd/shardd/api"
)

// Keyed is an item of one of a transaction's lists: a condition or an operation.
type Keyed interface{ GetKey() []byte }

// Transaction is a transaction as it is requested, in package api, or as it is logged, in package wire.
type Transaction[Op Keyed] interface {
	GetConditions() []*api.Condition
	GetScanned() []*api.Span
	GetThen() []Op
	GetOtherwise() []Op
	GetRangeDeletions() []*api.RangeDeletion
	GetOptimistic() bool
}

func byKey[T Keyed](a, b T) int { return bytes.Compare(a.GetKey(), b.GetKey()) }

// SortTransaction puts conditions and operations in key order. Those on the same key keep their order.
func SortTransaction(t *api.Transaction) {
	slices.SortStableFunc(t.Conditions, byKey)
	slices.SortStableFunc(t.Then, byKey)
	slices.SortStableFunc(t.Otherwise, byKey)
}

// PrimaryKey is the key whose shard holds a transaction's commit record and its dedup record. It is the lowest key that
// the sorted transaction could write, or else the lowest that it tests, and is empty if there is neither.
func PrimaryKey(t *api.Transaction) []byte {
	lowest := make([][]byte, 0, 3)
	for _, branch := range [...][]*api.Write{t.Then, t.Otherwise} {
		if len(branch) > 0 {
			lowest = append(lowest, branch[0].Key)
		}
	}
	if len(t.RangeDeletions) > 0 {
		lowest = append(lowest, t.RangeDeletions[0].GetSpan().GetStart())
	}
	switch {
	case len(lowest) > 0:
		return slices.MinFunc(lowest, bytes.Compare)
	case len(t.Conditions) > 0:
		return t.Conditions[0].Key
	}
	return nil
}

// Operations counts a transaction's conditions, scans and operations.
func Operations[Op Keyed](t Transaction[Op]) int {
	return len(t.GetConditions()) + len(t.GetScanned()) + len(t.GetThen()) + len(t.GetOtherwise()) + len(t.GetRangeDeletions())
}

// Reach is the smallest range that holds all the keys of a transaction, which must have some.
func Reach[Op Keyed](t Transaction[Op]) Range {
	ends := appendEnds(appendEnds(appendEnds(make([]Range, 0, 4), t.GetConditions()), t.GetThen()), t.GetOtherwise())
	if spans := t.GetScanned(); len(spans) > 0 {
		ends = append(ends, Range{Start: string(spans[0].Start), End: string(spans[len(spans)-1].End)})
	}
	if all := t.GetRangeDeletions(); len(all) > 0 {
		ends = append(ends, Range{Start: string(all[0].Span.Start), End: string(all[len(all)-1].Span.End)})
	}
	reach := ends[0]
	for _, r := range ends[1:] {
		reach = reach.Hull(r)
	}
	return reach
}

// appendEnds adds the range from the first item of a sorted list through the last, unless the list is empty.
func appendEnds[T Keyed](ranges []Range, items []T) []Range {
	if len(items) == 0 {
		return ranges
	}
	return append(ranges, Range{Start: string(items[0].GetKey()), End: string(items[len(items)-1].GetKey()) + "\x00"})
}

// Part is what a transaction does within a range, or nil if that is nothing. It shares the transaction's items.
func Part(t *api.Transaction, keys Range) *api.Transaction {
	part := &api.Transaction{
		Conditions: Within(t.Conditions, keys), Scanned: SpansWithin(t.Scanned, keys),
		Then: Within(t.Then, keys), ThenLinks: LinksWithin(t.ThenLinks, t.Then, keys),
		Otherwise: Within(t.Otherwise, keys), OtherwiseLinks: LinksWithin(t.OtherwiseLinks, t.Otherwise, keys),
		RangeDeletions: RangeDeletionsWithin(t.RangeDeletions, keys), ReadRevision: t.ReadRevision, Optimistic: t.Optimistic,
	}
	if Operations(part) == 0 {
		return nil
	}
	return part
}

// SpansWithin cuts spans down to a range.
func SpansWithin(spans []*api.Span, keys Range) (within []*api.Span) {
	for _, span := range spans {
		if shared := RangeFrom(span).Intersect(keys); !shared.Empty() {
			within = append(within, shared.Proto())
		}
	}
	return within
}

// Within gives the items of a sorted list that lie in a range.
func Within[T Keyed](items []T, keys Range) []T {
	first, end := placesWithin(items, keys)
	return slices.Clip(items[first:end])
}

// LinksWithin gives the links of the operations that lie in a range.
func LinksWithin[Op Keyed](links [][]byte, ops []Op, keys Range) [][]byte {
	if len(links) == 0 {
		return nil
	}
	first, end := placesWithin(ops, keys)
	return slices.Clip(links[first:end])
}

// placesWithin gives the indexes between which the items of a sorted list lie in a range.
func placesWithin[T Keyed](items []T, keys Range) (first, end int) {
	from := func(key string) int {
		return sort.Search(len(items), func(i int) bool { return string(items[i].GetKey()) >= key })
	}
	if keys.End != "" {
		items = items[:from(keys.End)]
	}
	return from(keys.Start), len(items)
}

// Commits reports whether an outcome means that one of a transaction's branches has run.
func Commits[Op Keyed](outcome api.Outcome, t Transaction[Op]) bool {
	return outcome == api.Outcome_OK || outcome == api.Outcome_CONDITION_FAILED && !t.GetOptimistic()
}

// Satisfies reports whether a comparison holds for two things whose order is as cmp.Compare gives it.
func Satisfies(order int, comparison api.Condition_Comparison) bool {
	switch comparison {
	case api.Condition_NOT_EQUAL:
		return order != 0
	case api.Condition_LESS:
		return order < 0
	case api.Condition_GREATER:
		return order > 0
	default:
		return order == 0
	}
}

// CheckTransaction refuses a transaction that is past a limit, or that a shard could not apply.
func CheckTransaction(t *api.Transaction) error {
	if Operations(t) == 0 {
		return errors.New("the transaction has no condition and no operation")
	}
	if err := CheckTransactionSize(Operations(t), transactionBytes(t)); err != nil {
		return err
	}
	if !slices.IsSortedFunc(t.Conditions, byKey) || !slices.IsSortedFunc(t.Then, byKey) || !slices.IsSortedFunc(t.Otherwise, byKey) {
		return errors.New("the lists of a transaction must be in key order")
	}
	if !linksFit(t.ThenLinks, t.Then) || !linksFit(t.OtherwiseLinks, t.Otherwise) {
		return errors.New("the links of a transaction do not fit its operations")
	}
	if t.Optimistic && len(t.Otherwise) > 0 {
		return errors.New("an optimistic transaction has no otherwise")
	}
	for _, condition := range t.Conditions {
		if err := checkCondition(condition); err != nil {
			return err
		}
	}
	for _, op := range slices.Concat(t.Then, t.Otherwise) {
		if err := checkOperation(op); err != nil {
			return err
		}
	}
	return cmp.Or(checkRangeDeletions(t), CheckSpans(t.Scanned))
}

// transactionBytes adds up the keys, values and bounds that count towards MaxTransactionBytes.
func transactionBytes(t *api.Transaction) (size int) {
	for _, condition := range t.Conditions {
		size += len(condition.Key) + len(condition.Value)
	}
	for _, span := range t.Scanned {
		size += len(span.Start) + len(span.End)
	}
	for _, deletion := range t.RangeDeletions {
		size += len(deletion.Span.GetStart()) + len(deletion.Span.GetEnd())
	}
	for _, ops := range [...][]*api.Write{t.Then, t.Otherwise} {
		for _, op := range ops {
			size += len(op.Key) + len(op.Value)
		}
	}
	return size
}

func checkCondition(c *api.Condition) error {
	tested := 0
	for _, set := range [...]bool{c.Revision != nil, c.Value != nil, c.CreateRevision != nil, c.Version != nil, c.Lease != nil} {
		if set {
			tested++
		}
	}
	switch {
	case tested != 1:
		return errors.New("a condition tests either a revision or a value, or in an etcd cluster a create revision, a version or a lease")
	case c.GetRevision() < 0:
		return fmt.Errorf("a condition's revision is %d; it cannot be negative, and 0 means absent", c.GetRevision())
	case c.Expires < 0:
		return fmt.Errorf("a condition's expiry is %d; it cannot be negative, and 0 tests none", c.Expires)
	case c.Is < api.Condition_EQUAL || c.Is > api.Condition_GREATER:
		return errors.New("a condition has a comparison that this version does not know")
	}
	return errors.Join(CheckKey(len(c.Key)), CheckValue(len(c.Value)))
}

func checkOperation(op *api.Write) error {
	known := op.Kind == api.Write_PUT || op.Kind == api.Write_DELETE || op.Kind == api.Write_ADD || op.Kind == api.Write_HOLD
	if !known || op.IfRevision != nil || op.Transaction != nil || op.Attempt != nil {
		return errors.New("a transaction's operation is a put, a delete, an add or a hold, with no condition of its own")
	}
	return CheckWrite(op)
}

// CheckWrite refuses a key, value or time to live that cannot be stored.
func CheckWrite(write *api.Write) error {
	if write.Ttl < 0 || write.Ttl > MaxTTL.Microseconds() {
		return errors.New("a time to live is above zero, and at most 100 years")
	}
	if write.Expires != 0 && (write.Expires < 0 || write.Ttl == 0 || write.Kind != api.Write_PUT) {
		return errors.New("an expiry is above zero, and goes only with a put that has a time to live")
	}
	if write.Lease != 0 && (write.Ttl != 0 || write.Kind != api.Write_PUT) {
		return errors.New("a lease goes only with a put that has no time to live")
	}
	return cmp.Or(CheckKey(len(write.Key)), CheckValue(len(write.Value)))
}

// MaxBoundBytes is the longest bound of a range that is sent. A longer bound can be cut to this
// length, since no key is long enough to tell the difference.
const MaxBoundBytes = MaxKeyBytes + 1

// CheckSpans refuses spans that are empty, out of order or overlapping, or have overlong bounds.
func CheckSpans(spans []*api.Span) error {
	for i, span := range spans {
		follows := i == 0 || len(spans[i-1].End) > 0 && bytes.Compare(spans[i-1].End, span.Start) <= 0
		if !follows || RangeFrom(span).Empty() || max(len(span.Start), len(span.End)) > MaxBoundBytes {
			return errors.New("spans must ascend, hold some keys each, and have bounds no longer than keys")
		}
	}
	return nil
}

// CoordinatorTask is two-phase commit work that a node's core hands to the node's own router, because it involves
// other shards. It never crosses a network. Exactly one of Coordinate, Overdue and Revoke is set.
type CoordinatorTask struct {
	// Now is the node's hybrid logical clock. The transaction commits above it.
	Now Revision
	// Uptime is the cluster's uptime, from which an attempt's deadline is reckoned.
	Uptime Uptime
	// Coordinate asks for one attempt at committing a transaction, which its client has sent to Shard.
	Coordinate *api.Coordinate
	Shard      ShardID
	// WideWeight is the node's limit of that name, which a wide attempt waits for.
	WideWeight int
	// Overdue asks to resolve the locks of an attempt that is past its deadline.
	Overdue *api.Attempt
	// Revoke asks to finish the revocation of a lease whose record is closed.
	Revoke *Lease
}
