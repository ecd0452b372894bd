package store

// Moving a version to the history copies it, and the engine frees the original only when it next compacts that span. So
// deleting all the keys of a disk that is half full would fill it. The store therefore has a budget for such copies, which
// the node renews with each reading of its disk. Without budget, deletions are blind, and settling spares a replaced
// version: it leaves it in its slot until the GC threshold has passed it, or the disk has room again. Deletions then free
// space without first taking as much again.

// AllowCopies sets how many bytes of replaced versions may be copied to the history from now on. At first there is no limit.
func (s *Store) AllowCopies(bytes int64) { s.copyBudget.Store(bytes) }

// mayCopy reports whether any of the budget is left.
func (s *Store) mayCopy() bool { return s.copyBudget.Load() > 0 }

// chargeCopy counts a copy against the budget.
func (s *Store) chargeCopy(bytes int) { s.copyBudget.Add(-int64(bytes)) }

// admitCopy reports whether a write may move the version that it replaces to the history, and charges for that. A copy that is
// about the size of the write itself is free: the write quota bounds those, and a hot key would otherwise pile up slots.
func (s *Store) admitCopy(replacedBytes int, v Version) bool {
	const freeBytes = 64
	excess := replacedBytes - len(v.Value) - freeBytes
	if excess <= 0 {
		return true
	}
	admitted := s.mayCopy()
	s.chargeCopy(excess)
	return admitted
}
