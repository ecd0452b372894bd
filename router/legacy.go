package router

import "github.com/shardd/shardd/internal/meta"

// This file, and the lines marked "legacy" elsewhere, serve callers that do not set Call.Op yet.

// Kind is what a call without an Op does.
type Kind uint8

// The kinds of call without an Op.
const (
	Get Kind = iota
	Write
	Page
	Split
	Merge
	Move
	Transfer
	Read
	Cover
	Coordinate
	Check
)

// Handover is the inputs of a Move or a Transfer.
type Handover struct {
	Shard    meta.Descriptor
	From, To meta.NodeID
}

func (c *Call) adoptLegacy() {
	if c.Op != nil {
		return
	}
	switch c.Kind {
	case Get:
		c.Op = &GetOp{Key: c.Key, System: c.System}
	case Write:
		c.Op = &WriteOp{Key: c.Key, System: c.System, Change: c.Change}
	case Page:
		c.Op = &PageOp{Request: c.Scan, Doubted: c.Doubted}
	case Split:
		c.Op = &SplitOp{Keys: c.Keys, Loose: c.Loose}
	case Merge:
		c.Op = &MergeOp{Key: c.Key}
	case Move:
		c.Op = &MoveOp{Shard: c.Handover.Shard, From: c.Handover.From, To: c.Handover.To}
	case Transfer:
		c.Op = &TransferOp{Shard: c.Handover.Shard, To: c.Handover.To}
	case Read:
		c.Op = &ReadOp{Snapshot: c.Snapshot, Keys: c.Keys, MaxBytes: c.MaxBytes}
	case Cover:
		c.Op = &CoverOp{Snapshot: c.Snapshot, Range: c.Range}
	case Coordinate:
		c.Op = &CoordinateOp{Task: c.Task}
	case Check:
		c.Op = &CheckOp{Key: c.Key, System: c.System}
	}
}

func (c *Call) answerLegacy() {
	c.Result = c.Answer()
	switch op := c.Op.(type) {
	case *PageOp:
		c.Page = op.Result
	case *ReadOp:
		c.Results = op.Results
	case *CheckOp:
		c.Checked = op.Result
	}
}

// Take is Dispatcher.TakeNews.
func (w *Watch) Take() ([]News, error) { return w.legacy.TakeNews(w) }

// Close is Dispatcher.CloseWatch.
func (w *Watch) Close() { w.legacy.CloseWatch(w) }
