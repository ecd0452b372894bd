package shard

// LiveBytes is the size of the shard's present keys and values. Splits, merges and status go by it. Until the replica has
// Settled it also takes in what blind writes have replaced, which is usually at most as much again.
func (s State) LiveBytes() int64 { return s.Size.Bytes - s.Spared().Bytes }

// StoredBytes is the size of all that the replica stores of its keys, history included.
func (s State) StoredBytes() int64 { return s.Size.Bytes + s.StoredHistoryBytes() }

// forgetSize has the replica count its keys again, unless it has none. The argument says whether its index of expiries
// must be rebuilt too.
func (s *State) forgetSize(unindexed bool) {
	if s.Size.Versions > 0 || s.Counting() {
		s.Recount(unindexed)
	}
}
