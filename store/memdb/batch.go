package memdb

import (
	"fmt"

	"github.com/shardd/shardd/store"
)

type changeKind uint8

const (
	set changeKind = iota
	remove
	removeSpan
)

type change struct {
	kind            changeKind
	key, value, end string
}

func clearing(b bounds) change { return change{kind: removeSpan, key: b.start, end: b.end} }

type batch struct {
	engine  *Engine
	changes []change
	ended   bool
}

func (b *batch) Set(key, value []byte) {
	b.add(change{kind: set, key: string(key), value: string(value)})
}

func (b *batch) Delete(key []byte)          { b.add(change{kind: remove, key: string(key)}) }
func (b *batch) DeleteSpan(span store.Span) { b.add(clearing(boundsOf(span))) }

func (b *batch) Commit(sync bool) {
	b.end()
	b.engine.commit(b.changes, sync)
}

func (b *batch) add(c change) {
	b.mustBeOpen()
	b.changes = append(b.changes, c)
}

func (b *batch) end() {
	b.mustBeOpen()
	b.ended = true
}

func (b *batch) mustBeOpen() {
	if b.ended {
		panic("memdb: a batch or loader is used after its end")
	}
}

type loader struct {
	gathered batch
	records  bounds
	// These are the last keys given for the two spans.
	lastRecord, lastData string
}

func (l *loader) Set(key, value []byte) {
	last := &l.lastData
	if l.records.contains(string(key)) {
		last = &l.lastRecord
	}
	if *last >= string(key) {
		panic(fmt.Sprintf("memdb: a loader is given %q after %q", key, *last))
	}
	*last = string(key)
	l.gathered.Set(key, value)
}

func (l *loader) Commit(span store.Span) {
	data := boundsOf(span)
	for _, c := range l.gathered.changes {
		if !l.records.contains(c.key) && !data.contains(c.key) {
			panic(fmt.Sprintf("memdb: a loader holds %q, outside both %q and %q", c.key, l.records, data))
		}
	}
	l.gathered.changes = append([]change{clearing(l.records), clearing(data)}, l.gathered.changes...)
	l.gathered.Commit(true)
}

func (l *loader) Abort() { l.gathered.end() }
