package serial

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Txn is a transaction, with etcd's meaning: the operations of a branch run in order, and a read sees those before it.
type Txn struct {
	If         []Compare
	Then, Else []Op
	// At, unless 0, is the revision at which a transaction that only reads does so.
	At meta.Revision
}

// Leases lists the leases that the puts of either branch name, each once.
func (t Txn) Leases() (ids []meta.LeaseID) {
	for _, op := range slices.Concat(t.Then, t.Else) {
		if op.Lease != 0 && !slices.Contains(ids, op.Lease) {
			ids = append(ids, op.Lease)
		}
	}
	return ids
}

// Field is what a Compare tests.
type Field string

// The fields.
const (
	Value    Field = "value"
	Modified Field = "mod"
	Created  Field = "create"
	Version  Field = "version"
	Lease    Field = "lease"
)

// Compare tests a field of a key against Value or Number. Of an absent key the numbers are 0, and no test of the value holds.
type Compare struct {
	Key    string
	Field  Field
	Is     api.Condition_Comparison
	Value  string
	Number int64
}

func (c Compare) String() string {
	if c.Field == Value {
		return fmt.Sprintf("value(%q) %v %.12q", c.Key, c.Is, c.Value)
	}
	return fmt.Sprintf("%s(%q) %v %d", c.Field, c.Key, c.Is, c.Number)
}

// Kind is what an Op does.
type Kind string

// The kinds.
const (
	Put    Kind = "PUT"
	Delete Kind = "DELETE"
	Read   Kind = "READ"
)

// Op is one operation. A put is of the first key of its range.
type Op struct {
	Kind  Kind
	Keys  meta.Range
	Value string
	Lease meta.LeaseID
	// Limit, unless 0, is the most rows that a read gives.
	Limit int64
}

func (o Op) String() string {
	switch o.Kind {
	case Put:
		return fmt.Sprintf("PUT(%q=%.12q lease=%d)", o.Keys.Start, o.Value, o.Lease)
	case Delete:
		return fmt.Sprintf("DELETE(%v)", o.Keys)
	default:
		return fmt.Sprintf("READ(%v limit=%d)", o.Keys, o.Limit)
	}
}

// Refusal is a reason for which a transaction does nothing.
type Refusal string

// The refusals.
const (
	NoLease   Refusal = "a lease was not found"
	Future    Refusal = "the revision is in the future"
	Compacted Refusal = "the revision is compacted"
)

// Answer is what a transaction was told. With a Refusal the rest is empty.
type Answer struct {
	Refusal Refusal
	// Header is 0 only for a read of the past. Numbered says that it is the transaction's own revision.
	Header   meta.Revision
	Numbered bool
	// Failed says that a compare was false.
	Failed bool
	// Deleted counts the keys that Then deleted.
	Deleted int64
	// Pages has one for each read of the branch.
	Pages []Page
}

// Page is the answer to a read.
type Page struct {
	Rows []Row
	// Count, if the read was counted, is how many rows there are without its limit.
	Count *int64
}

func (p Page) String() string {
	if p.Count == nil {
		return fmt.Sprint(p.Rows)
	}
	return fmt.Sprint(p.Rows, " of ", *p.Count)
}

// Row is a version of a key. A deletion has only a key and a revision.
type Row struct {
	Key, Value string
	Revision   meta.Revision
	meta.EtcdFields
}

func (r Row) present() bool { return r.Created != 0 }

func (r Row) String() string {
	if !r.present() {
		return fmt.Sprintf("(%q absent at %d)", r.Key, r.Revision)
	}
	return fmt.Sprintf("(%q=%.12q at %d, create=%d version=%d lease=%d)", r.Key, r.Value, r.Revision, r.Created, r.Puts, r.Lease)
}

// Number gives a field other than the value, as a Compare sees it.
func (r Row) Number(field Field) int64 {
	if !r.present() {
		return 0
	}
	return map[Field]int64{Modified: int64(r.Revision), Created: int64(r.Created), Version: r.Puts, Lease: int64(r.Lease)}[field]
}

// Event is a change that a watch was told of.
type Event struct {
	Row
	// Previous is nil unless the watch was told what the change replaced.
	Previous *Row
}
