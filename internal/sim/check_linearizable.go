package sim

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/router"
)

// searchLimit is far beyond what a history of this size needs. Reaching it fails the run.
const searchLimit = time.Minute

// checkLinearizable judges each key's calls by what the callers were told, and nothing else. A call that failed for
// certain is left out, so it fails the check if it shows. One of unknown outcome may take effect at any later time.
func checkLinearizable(h *history) {
	byKey := h.callsByKey()
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		var operations []porcupine.Operation
		for _, call := range byKey[key] {
			switch {
			case call.err == nil:
				operations = append(operations, porcupine.Operation{Input: call, Call: int64(call.began), Return: int64(call.ended)})
			case call.unknown():
				operations = append(operations, porcupine.Operation{Input: call, Call: int64(call.began), Return: math.MaxInt64})
			}
		}
		if verdict := porcupine.CheckOperationsTimeout(registerModel, operations, searchLimit); verdict != porcupine.Ok {
			failf("linearizability of key %q: %s; no order was found past\n%s", key, verdict, firstUnordered(operations))
		}
	}
}

// firstUnordered lists the end of the longest valid order, and the calls that none can take in next.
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
		lines = append(lines, "  ordered: "+operations[i].Input.(*callRecord).String())
	}
	for i, operation := range operations {
		if !slices.Contains(longest, i) && len(lines) < 2*context {
			lines = append(lines, "  left:    "+operation.Input.(*callRecord).String())
		}
	}
	return strings.Join(lines, "\n")
}

var registerModel = porcupine.Model{
	Init: func() any { return register{} },
	Step: func(state, input, _ any) (bool, any) {
		r := state.(register)
		legal := r.step(input.(*callRecord))
		return legal, r
	},
}

// register is the model of one key.
type register struct {
	value   string
	present bool
	// revision is that of the last write, unless unseen says that a write of unknown outcome has come since.
	revision meta.Revision
	unseen   bool
}

func (r *register) step(call *callRecord) bool {
	if call.change == nil {
		if !r.present {
			return call.result.Outcome == api.Outcome_NOT_FOUND
		}
		return call.result.Outcome == api.Outcome_OK && string(call.result.Value) == r.value && r.shows(call.revision())
	}
	outcome, sum := r.apply(call.change)
	switch {
	case call.unknown():
		r.unseen = r.unseen || outcome == api.Outcome_OK
		return true
	case call.result.Outcome != outcome:
		return false
	case outcome != api.Outcome_OK:
		return r.shows(call.revision())
	}
	rises := call.revision() > r.revision
	r.revision, r.unseen = call.revision(), false
	return rises && call.result.Sum == sum
}

// shows reports whether the key can have a revision, which from then on it has.
func (r *register) shows(revision meta.Revision) bool {
	if !r.present {
		return revision == 0
	}
	if r.unseen && revision > r.revision {
		r.revision, r.unseen = revision, false
	}
	return !r.unseen && revision == r.revision
}

func (r *register) apply(change *router.Change) (outcome api.Outcome, sum int64) {
	if change.IfRevision != nil && !r.meets(meta.Revision(*change.IfRevision)) {
		return api.Outcome_CONDITION_FAILED, 0
	}
	switch change.Kind {
	case api.Write_PUT:
		r.value, r.present = string(change.Value), true
	case api.Write_DELETE:
		r.value, r.present = "", false
	case api.Write_ADD:
		count, err := strconv.ParseInt(r.value, 10, 64)
		if r.present && err != nil {
			return api.Outcome_NOT_A_NUMBER, 0
		}
		sum = count + change.Delta
		r.value, r.present = strconv.FormatInt(sum, 10), true
	}
	return api.Outcome_OK, sum
}

// meets relies on callers naming only revisions that an earlier call returned, so an unseen one never matches.
func (r *register) meets(condition meta.Revision) bool {
	if !r.present {
		return condition == 0
	}
	return !r.unseen && condition == r.revision
}
