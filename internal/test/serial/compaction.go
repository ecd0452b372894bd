package serial

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

type compaction struct {
	call
	revision meta.Revision
}

func (c *compaction) String() string { return c.describe(fmt.Sprint("COMPACT ", c.revision), "done") }

// checkRefusedReads wants a read of the past refused if a compaction had passed it, and otherwise only if one may have or if
// nobody had seen its revision.
func (c *checker) checkRefusedReads() error {
	for _, t := range c.txns {
		if !t.answered() || t.At == 0 {
			continue
		}
		passed := func(k *compaction) bool { return k.revision > t.At && k.answered() && k.ended < t.began }
		mayHavePassed := func(k *compaction) bool {
			return k.revision > t.At && (k.answered() || k.unknown()) && k.began < t.ended
		}
		switch t.answer.Refusal {
		case Future:
			if earlier := c.timeline.highestBefore(t.began); earlier.Revision >= t.At {
				return fmt.Errorf("%v\n  began after revision %d was shown to %v", t, earlier.Revision, earlier.Call)
			}
		case Compacted:
			if !slices.ContainsFunc(c.compactions, mayHavePassed) {
				return fmt.Errorf("%v\n  and nobody had asked for that", t)
			}
		default:
			if i := slices.IndexFunc(c.compactions, passed); i >= 0 {
				return fmt.Errorf("%v\n  began after %v", t, c.compactions[i])
			}
			continue
		}
		c.tally.Refused++
	}
	return nil
}
