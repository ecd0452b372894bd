package workload

import (
	"maps"
	"slices"
)

// Kind is what callers do.
type Kind string

// The kinds of workload.
const (
	Put Kind = "put"
	Get Kind = "get"
	// Mixed is half puts and half gets.
	Mixed Kind = "mixed"
	// Scan reads ScanRows consecutive rows.
	Scan Kind = "scan"
	// Transfer moves an amount between two keys in a transaction. It needs a Transactor.
	Transfer Kind = "transfer"
)

// The core workloads of the Yahoo! Cloud Serving Benchmark. A record is one value, so an update writes all of it.
const (
	YCSBA Kind = "ycsb-a"
	YCSBB Kind = "ycsb-b"
	YCSBC Kind = "ycsb-c"
	YCSBD Kind = "ycsb-d"
	YCSBE Kind = "ycsb-e"
	YCSBF Kind = "ycsb-f"
)

type operation int

const (
	opPut operation = iota
	opGet
	opScan
	// opShortScan reads from 1 to ScanRows rows.
	opShortScan
	opTransfer
	opInsert
	// opReadModifyWrite is a get and then a put of the same key, with no transaction round them.
	opReadModifyWrite
)

// mix is a usual operation, with another in its place some of the time.
type mix struct {
	usual, other operation
	otherPercent int
	distribution Distribution
}

var mixes = map[Kind]mix{
	Put:      {usual: opPut, distribution: Uniform},
	Get:      {usual: opGet, distribution: Uniform},
	Mixed:    {opGet, opPut, 50, Uniform},
	Scan:     {usual: opScan, distribution: Uniform},
	Transfer: {usual: opTransfer, distribution: Uniform},
	YCSBA:    {opGet, opPut, 50, Zipfian},
	YCSBB:    {opGet, opPut, 5, Zipfian},
	YCSBC:    {usual: opGet, distribution: Zipfian},
	YCSBD:    {opGet, opInsert, 5, Latest},
	YCSBE:    {opShortScan, opInsert, 5, Zipfian},
	YCSBF:    {opGet, opReadModifyWrite, 50, Zipfian},
}

// Kinds lists every Kind.
var Kinds = slices.Sorted(maps.Keys(mixes))

// Reads reports whether the dataset must be loaded first.
func (k Kind) Reads() bool { return k != Put }
