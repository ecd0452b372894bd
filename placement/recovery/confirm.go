package recovery

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Nodes answer at different moments, so in a busy cluster one look can show a gap that is only a split on its way.
// What is really lost stays the same, and nothing is acted on, or shown, unless two looks agree on it.

// Confirm keeps of a plan what an earlier one had too.
func (p Plan) Confirm(earlier Plan) Plan {
	if p.Losses = common(p.Losses, earlier.Losses, lossName); len(p.Losses) == 0 {
		return Plan{}
	}
	return p
}

// Confirm keeps of a step what an earlier one had too, and waits if that is nothing.
func (s Step) Confirm(earlier Step) Step {
	if s.Done() || s.Wait {
		return s
	}
	orders := common(s.Orders, earlier.Orders, orderName)
	if !slices.Equal(s.WriteOff, earlier.WriteOff) || len(orders) == 0 && len(s.Orders) > 0 {
		return Step{Wait: true}
	}
	return Step{WriteOff: s.WriteOff, Orders: orders}
}

func common[T any](later, earlier []T, name func(T) string) []T {
	known := make(map[string]bool, len(earlier))
	for _, item := range earlier {
		known[name(item)] = true
	}
	return slices.DeleteFunc(slices.Clone(later), func(item T) bool { return !known[name(item)] })
}

func lossName(loss *api.Loss) string {
	return fmt.Sprint(loss.Shard, loss.Survivor, loss.Revision, meta.RangeFrom(loss.Keys))
}

func orderName(o Order) string {
	name := fmt.Append(nil, o.Node, o.From.GetShard(), o.From.GetLastIndex(), o.From.GetLastTerm(), o.Finish)
	for _, loss := range o.Losses {
		name = append(name, lossName(loss)...)
	}
	return string(name)
}

// unnamed lists the heirs in a step that are to be given new shard ids.
func (s Step) unnamed() (heirs []*api.Descriptor) {
	for _, order := range s.Orders {
		for _, heir := range order.Recreated {
			if heir.Id == 0 {
				heirs = append(heirs, heir)
			}
		}
	}
	return heirs
}
