package sim

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// searchLimit is far beyond what a key's history needs. Reaching it fails the run.
const searchLimit = 20 * time.Second

// checkLinearizable looks for an order of each key's calls. One that failed for certain is left out, so it fails the
// check if it shows. One of unknown outcome may take effect at any later time.
//
// An outage leaves dozens of calls open at once, which no plain search gets through. So the search is told which writes
// of unknown outcome were stored, and to take the calls in order of revision. That only rules orders out.
func checkLinearizable(h *history, made map[*callRecord]version) {
	byKey := h.callsByKey()
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		steps := stepsOf(byKey[key], made)
		operations := make([]porcupine.Operation, len(steps))
		for i, s := range steps {
			operations[i] = porcupine.Operation{Input: s, Call: int64(s.began), Return: int64(s.ended)}
			if s.unknown() {
				operations[i].Return = math.MaxInt64
			}
		}
		switch porcupine.CheckOperationsTimeout(registerModel, operations, searchLimit) {
		case porcupine.Ok:
		case porcupine.Illegal:
			failf("the calls on key %q are not linearizable:\n%s", key, firstUnordered(operations))
		default:
			failf("the %d calls on key %q were not found linearizable within %v", len(steps), key, searchLimit)
		}
	}
}

// step is a call as the model takes it.
type step struct {
	*callRecord
	// answer is what the caller was told, or would have been. It is nil for a delete of unknown outcome.
	answer *api.Result
	// rank is its place, from 1, among the steps whose answer has a revision.
	rank int
}

func stepsOf(calls []*callRecord, made map[*callRecord]version) (steps []step) {
	for _, call := range calls {
		v, stored := made[call]
		switch {
		case call.result.GetUnnumbered() && call.result.Outcome == api.Outcome_OK && call.writes():
			steps = append(steps, step{callRecord: call, answer: &api.Result{Unnumbered: true}})
		case call.err == nil, call.unknown() && call.change.Kind == api.Write_DELETE:
			steps = append(steps, step{callRecord: call, answer: call.result})
		case stored:
			steps = append(steps, step{callRecord: call, answer: &api.Result{Revision: int64(v.revision), Sum: sumOf(call.change, v)}})
		}
	}
	// A write goes before the calls that saw it. Those may as well go in the order they began.
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.place(), b.place()) })
	rank := 0
	for i := range steps {
		if steps[i].answer.GetRevision() != 0 {
			rank++
			steps[i].rank = rank
		}
	}
	return steps
}

// sumOf returns the sum in the answer to the write that made a version.
func sumOf(change *router.Change, made version) (sum int64) {
	if change.Kind == api.Write_ADD {
		sum, _ = strconv.ParseInt(made.value, 10, 64)
	}
	return sum
}

func (s step) place() int64 {
	if s.writes() && s.answer.GetOutcome() == api.Outcome_OK {
		return 2 * s.answer.GetRevision()
	}
	return 2*s.answer.GetRevision() + 1
}

// firstUnordered lists the end of the longest valid order, and the first calls that it leaves out.
func firstUnordered(operations []porcupine.Operation) string {
	const context = 6
	_, info := porcupine.CheckOperationsVerbose(registerModel, operations, searchLimit)
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	var lines []string
	for _, i := range longest[max(len(longest)-context, 0):] {
		lines = append(lines, "  ordered:  "+operations[i].Input.(step).String())
	}
	for i, operation := range operations {
		if !slices.Contains(longest, i) && len(lines) < 3*context {
			lines = append(lines, "  left out: "+operation.Input.(step).String())
		}
	}
	return strings.Join(lines, "\n")
}

var registerModel = porcupine.Model{
	Init: func() any { return register{} },
	Step: func(state, input, _ any) (bool, any) {
		r := state.(register)
		legal := r.take(input.(step))
		return legal, r
	},
}

// register is the model of one key.
type register struct {
	value string
	// revision is 0 while the key is absent, and written is that of the last write of any kind.
	revision, written meta.Revision
	expiring          bool
	rank              int
}

func (r *register) take(s step) bool {
	if s.rank != 0 {
		r.rank++
		if r.rank != s.rank {
			return false
		}
	}
	revision := meta.Revision(s.answer.GetRevision())
	if s.change == nil {
		found := s.answer.Outcome == api.Outcome_OK
		return found == (r.revision != 0) && revision == r.revision && string(s.answer.Value) == r.value && (s.answer.Expires != 0) == r.expiring
	}
	if !s.writes() {
		return s.answer.Outcome == r.renewal() && revision == r.revision
	}
	before := *r
	outcome, sum := r.apply(s.change, revision)
	switch {
	case s.answer == nil:
		return true
	case outcome != api.Outcome_OK:
		return s.answer.Outcome == outcome && revision == r.revision
	case s.answer.Unnumbered:
		return s.answer.Outcome == outcome && *r == before
	}
	rises := revision > r.written
	r.written = revision
	return s.answer.Outcome == outcome && s.answer.Sum == sum && rises
}

func (r *register) renewal() api.Outcome {
	switch {
	case r.revision == 0:
		return api.Outcome_NOT_FOUND
	case !r.expiring:
		return api.Outcome_PERMANENT
	}
	return api.Outcome_OK
}

func (r *register) apply(change *router.Change, revision meta.Revision) (outcome api.Outcome, sum int64) {
	if change.IfRevision != nil && meta.Revision(*change.IfRevision) != r.revision {
		return api.Outcome_CONDITION_FAILED, 0
	}
	switch change.Kind {
	case api.Write_PUT:
		r.value = string(change.Value)
		r.revision = revision
		r.expiring = change.TTL != 0
	case api.Write_DELETE:
		r.value = ""
		r.revision = 0
		r.expiring = false
	case api.Write_ADD:
		count, err := strconv.ParseInt(r.value, 10, 64)
		if r.revision != 0 && err != nil {
			return api.Outcome_NOT_A_NUMBER, 0
		}
		sum = count + change.Delta
		r.value = strconv.FormatInt(sum, 10)
		r.revision = revision
	}
	return api.Outcome_OK, sum
}
