package shard

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Logged returns requested writes in the form that a log entry holds.
func Logged(batches []*api.Writes) []*api.Writes { return batches }

// SealedAbove returns the revision that a SEAL's own revision must exceed.
func SealedAbove(write *api.Write) meta.Revision { return meta.Revision(write.Delta) }
