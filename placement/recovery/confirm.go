package recovery

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Nodes answer at different moments, so in a busy cluster one inventory can show a hole in the key space that is only a split
// under way. What is really lost stays the same, so nothing is acted on, or shown, unless two inventories agree on it.

// Confirm keeps only the losses that an earlier plan had too.
func (p Plan) Confirm(earlier Plan) Plan {
	p.Losses = common(p.Losses, earlier.Losses, lossKey)
	if len(p.Losses) == 0 {
		return Plan{}
	}
	return p
}

// Confirm keeps only the orders that an earlier step had too. It waits if none is left, or if the write-offs differ.
func (s Step) Confirm(earlier Step) Step {
	if s.Done() || s.Wait {
		return s
	}
	orders := common(s.Orders, earlier.Orders, orderKey)
	if !slices.Equal(s.WriteOff, earlier.WriteOff) || len(orders) == 0 && len(s.Orders) > 0 {
		return Step{Wait: true}
	}
	return Step{WriteOff: s.WriteOff, Orders: orders}
}

// common lists the items of later whose key is also that of an item in earlier.
func common[T any](later, earlier []T, key func(T) string) []T {
	known := make(map[string]bool, len(earlier))
	for _, item := range earlier {
		known[key(item)] = true
	}
	return slices.DeleteFunc(slices.Clone(later), func(item T) bool { return !known[key(item)] })
}

func lossKey(loss *api.Loss) string {
	return fmt.Sprint(loss.Shard, loss.Survivor, loss.Revision, meta.RangeFrom(loss.Keys))
}

// orderKey identifies an order across inventories.
func orderKey(o Order) string {
	key := fmt.Append(nil, o.Node, o.From.GetShard(), o.From.GetLastIndex(), o.From.GetLastTerm(), o.Finish)
	for _, loss := range o.Losses {
		key = append(key, lossKey(loss)...)
	}
	return string(key)
}
