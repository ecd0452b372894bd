package importfile

import (
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
)

// etcdRules are the fields that are read from a key in an etcd dump. etcd leaves out an empty value, and a lease of 0.
var etcdRules = []rule{
	{"key", keyField, func(r *row, raw jsontext.Value) error { return readBase64(&r.key, raw) }},
	{"value", valueField, func(r *row, raw jsontext.Value) error { return readBase64(&r.value, raw) }},
	{"lease", leaseField, func(r *row, raw jsontext.Value) error { return readInteger(&r.lease, raw) }},
}

// inEtcdDump reports whether name is a field of the outer object of an etcd dump.
func inEtcdDump(name []byte) bool {
	switch string(name) {
	case "header", "kvs", "more", "count":
		return true
	}
	return false
}

// etcdDump reads the rest of an etcd dump, given the name of its first field.
func (p *parser) etcdDump(name []byte) (err error) {
	for err == nil {
		if err := p.etcdField(name); err != nil || !p.more() {
			return err
		}
		name, err = p.name()
	}
	return err
}

// etcdField reads the value of one field of a dump's outer object.
func (p *parser) etcdField(name []byte) error {
	switch {
	case string(name) == "kvs":
		return p.etcdKeys()
	case string(name) == "more":
		p.omitted.Limited = p.omitted.Limited || p.PeekKind() == 't'
	case !inEtcdDump(name):
		return fmt.Errorf("the output of etcdctl get has no field %.40q", name)
	}
	return p.SkipValue()
}

// etcdKeys reads the list "kvs".
func (p *parser) etcdKeys() error {
	if p.PeekKind() == 'n' {
		return p.SkipValue()
	}
	if err := p.open('[', `"kvs" must be a list`); err != nil {
		return err
	}
	for p.entry = 1; p.more(); p.entry++ {
		if err := p.etcdKey(); err != nil {
			return err
		}
	}
	p.entry = 0
	return nil
}

// etcdKey reads one item of "kvs", and yields it as a row unless it has a lease.
func (p *parser) etcdKey() error {
	if err := p.open('{', "it is not a JSON object"); err != nil {
		return err
	}
	p.beginRow()
	for p.more() {
		name, err := p.name()
		if err != nil {
			return err
		}
		if r := ruleFor(name, etcdRules); r != nil {
			err = p.field(r)
		} else {
			err = p.SkipValue() // Revisions and versions mean nothing in another store.
		}
		if err != nil {
			return err
		}
	}
	if p.row.lease != 0 {
		p.omitted.Leased++
		p.rowLine = 0
		return nil
	}
	return p.endRow()
}
