package wire

import "github.com/shardd/shardd/internal/meta"

// Within is meta.Part for a logged transaction: what it does within a range, or nil if that is nothing.
func (x *Transaction) Within(keys meta.Range) *Transaction {
	part := &Transaction{
		Conditions: meta.Within(x.Conditions, keys), Scanned: meta.SpansWithin(x.Scanned, keys),
		Then: meta.Within(x.Then, keys), ThenLinks: meta.LinksWithin(x.ThenLinks, x.Then, keys),
		Otherwise: meta.Within(x.Otherwise, keys), OtherwiseLinks: meta.LinksWithin(x.OtherwiseLinks, x.Otherwise, keys),
		RangeDeletions: meta.RangeDeletionsWithin(x.RangeDeletions, keys), ReadRevision: x.ReadRevision, Optimistic: x.Optimistic,
	}
	if meta.Operations(part) == 0 {
		return nil
	}
	return part
}

// Branch gives the operations of one of the transaction's two branches, and their links.
func (x *Transaction) Branch(otherwise bool) (ops []*Write, links [][]byte) {
	if otherwise {
		return x.Otherwise, x.OtherwiseLinks
	}
	return x.Then, x.ThenLinks
}
