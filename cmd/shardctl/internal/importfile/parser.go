package importfile

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
)

const formats = "the input must be what shardctl scan --json or etcdctl get -w json prints"

// field is a bit that stands for one field of a row, whichever of its names the input uses.
type field uint8

const (
	keyField field = 1 << iota
	valueField
	expiresField
	revisionField
	leaseField
)

// rule is how to read the field with some name.
type rule struct {
	name string
	field
	read func(*row, jsontext.Value) error
}

// ownRules are the fields of a row that shardctl scan --json prints.
var ownRules = []rule{
	{"key", keyField, func(r *row, raw jsontext.Value) error { return readText(&r.key, raw) }},
	{"value", valueField, func(r *row, raw jsontext.Value) error { return readText(&r.value, raw) }},
	{"revision", revisionField, func(r *row, raw jsontext.Value) error { return readInteger(&r.revision, raw) }},
	{"key_base64", keyField, func(r *row, raw jsontext.Value) error { return readBase64(&r.key, raw) }},
	{"value_base64", valueField, func(r *row, raw jsontext.Value) error { return readBase64(&r.value, raw) }},
	{"expires", expiresField, readExpiry},
}

// row holds the fields of the row that is being read. Its buffers are reused for the next row.
type row struct {
	key, value      []byte
	expires         time.Time
	given           field
	revision, lease int64
}

// parser turns the tokens of a source into rows.
type parser struct {
	*source
	// take gets each row, and reports whether more are wanted.
	take func(client.KV) (more bool)
	row  row
	// rowLine is where the row that is being read began, and entry its number in an etcd dump. Either may be 0.
	rowLine, entry int64
	omitted        *Omitted
}

// run reads the whole input. Its error names the line on which the fault is.
func (p *parser) run() error {
	for {
		err := p.object()
		switch {
		case err == nil:
		case errors.Is(err, io.EOF):
			return nil
		case p.entry != 0:
			return fmt.Errorf("line %d, key number %d: %w", cmp.Or(p.rowLine, p.lineOf(err)), p.entry, explain(err))
		default:
			return fmt.Errorf("line %d: %w", cmp.Or(p.rowLine, p.lineOf(err)), explain(err))
		}
	}
}

// object reads a row, or a whole etcd dump.
func (p *parser) object() error {
	if err := p.open('{', "it is not a JSON object"); err != nil {
		p.rowLine = p.lineOf(err)
		return fmt.Errorf("%w; %s", explain(err), formats)
	}
	p.beginRow()
	for first := true; p.more(); first = false {
		name, err := p.name()
		if err != nil {
			return err
		}
		if first && inEtcdDump(name) {
			p.rowLine = 0
			return p.etcdDump(name)
		}
		r := ruleFor(name, ownRules)
		if r == nil {
			return fmt.Errorf("there is no field %.40q; a row has key or key_base64, value or value_base64, "+
				"and may have expires and revision", name)
		}
		if err := p.field(r); err != nil {
			return err
		}
	}
	if p.row.given&(keyField|valueField) == keyField {
		return errors.New(`it has no "value" or "value_base64"; the output of scan --keys-only cannot be imported`)
	}
	return p.endRow()
}

// ruleFor returns the rule for a field's name, or nil.
func ruleFor(name []byte, rules []rule) *rule {
	for i := range rules {
		if rules[i].name == string(name) {
			return &rules[i]
		}
	}
	return nil
}

func (p *parser) beginRow() {
	p.row = row{key: p.row.key[:0], value: p.row.value[:0]}
	p.rowLine = p.line()
}

// field reads a field's value into the row. A null counts as a field that is left out.
func (p *parser) field(r *rule) error {
	raw, err := p.ReadValue()
	if err != nil || raw.Kind() == 'n' {
		return err
	}
	if p.row.given&r.field != 0 {
		return fmt.Errorf("%q repeats a field that the row has already", r.name)
	}
	p.row.given |= r.field
	if err := r.read(&p.row, raw); err != nil {
		return fmt.Errorf("%q: %w", r.name, err)
	}
	return nil
}

// endRow checks the row that has been read, and yields it.
func (p *parser) endRow() error {
	if p.row.given&keyField == 0 {
		return errors.New(`it has no "key"`)
	}
	if err := cmp.Or(meta.CheckKey(len(p.row.key)), meta.CheckValue(len(p.row.value))); err != nil {
		return err
	}
	p.rowLine = 0
	if !p.take(client.KV{Key: string(p.row.key), Value: p.row.value, Revision: p.row.revision, Expires: p.row.expires}) {
		return errStopped
	}
	return nil
}

func readText(into *[]byte, raw jsontext.Value) error {
	text, err := textOf(raw)
	*into = append(*into, text...)
	return err
}

func readBase64(into *[]byte, raw jsontext.Value) error {
	text, err := textOf(raw)
	if err == nil {
		*into, err = base64.StdEncoding.AppendDecode(*into, text)
	}
	return err
}

// readInteger also accepts a number in quotes, which is how tools write those that may not fit in a double.
func readInteger(into *int64, raw jsontext.Value) (err error) {
	*into, err = strconv.ParseInt(string(bytes.Trim(raw, `"`)), 10, 64)
	if err != nil {
		return errors.New("it must be a whole number that fits in 64 bits")
	}
	return nil
}

// readExpiry accepts RFC 3339, also with a space for the T, or with no colon in the zone.
func readExpiry(r *row, raw jsontext.Value) error {
	text, err := textOf(raw)
	if err != nil {
		return err
	}
	for _, layout := range [...]string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		if expires, err := time.Parse(layout, strings.Replace(string(text), " ", "T", 1)); err == nil && expires.Unix() > 0 {
			r.expires = expires
			return nil
		}
	}
	return fmt.Errorf(`%.40q is not a time since 1970 in RFC 3339, such as "2027-01-31T12:00:00Z"`, text)
}
