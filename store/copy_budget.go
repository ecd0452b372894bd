package store

// Moving a version to the history copies it, and the engine frees the original only when it next compacts that span. So
// deleting all the keys of a disk that is half full would fill it. The store therefore has a budget for such copies, which
// the node renews with each reading of its disk. Without budget, writes are blind, and settling leaves a replaced version in
// its slot until the GC threshold has passed it. Deletions then free space without first taking as much again.

// AllowCopies sets how many bytes of replaced versions may be copied to the history from now on. At first there is no limit.
func (s *Store) AllowCopies(bytes int64) { s.copyBudget.Store(bytes) }

// takeCopyBudget reports whether so many bytes may be copied, and counts them. A refusal uses up what was left.
func (s *Store) takeCopyBudget(bytes int) bool {
	return bytes == 0 || s.copyBudget.Add(-int64(bytes)) >= 0
}
