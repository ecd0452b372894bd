package main

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
)

// verb is the field that holds an item's key, and so says what is done with it.
type verb string

const (
	verbTest   verb = "key"
	verbPut    verb = "put"
	verbDelete verb = "delete"
	verbAdd    verb = "add"
	verbGet    verb = "get"
)

var (
	conditionFields = []string{"key", "revision", "value", "is", "key_base64", "value_base64"}
	operationFields = []string{
		"put", "delete", "add", "get", "value", "ttl", "delta", "put_base64", "delete_base64", "add_base64", "get_base64", "value_base64",
	}
	comparisons = map[string]client.Comparison{
		"equal": client.Equal, "not_equal": client.NotEqual, "less": client.Less, "greater": client.Greater,
	}
)

// parsedTxn also has what each operation is, which its result does not say.
type parsedTxn struct {
	client.Txn
	thenVerbs, elseVerbs []verb
}

// txnItem is the fields of a condition or an operation. One that was not given is zero.
type txnItem struct {
	verb            verb
	key             string
	value           []byte
	revision, delta *int64
	is              client.Comparison
	ttl             time.Duration
}

type txnParser struct {
	json         *strictJSON
	notation     notation
	items, bytes int
}

func parseTxn(n notation, input []byte) (txn parsedTxn, err error) {
	if input, err = io.ReadAll(decoded(bytes.NewReader(input))); err != nil {
		return txn, err
	}
	if len(bytes.TrimSpace(input)) == 0 {
		return txn, errors.New(`standard input is empty: give a transaction such as {"then":[{"put":"a","value":"1"}]}`)
	}
	p := txnParser{json: newStrictJSON(input), notation: n}
	err = p.json.object("", []string{"if", "then", "else"}, func(name string, at place) (err error) {
		switch name {
		case "if":
			txn.If, err = p.conditions(at)
		case "then":
			txn.Then, txn.thenVerbs, err = p.operations(at)
		default:
			txn.Else, txn.elseVerbs, err = p.operations(at)
		}
		return err
	})
	if err != nil {
		return txn, err
	}
	if p.items == 0 {
		return txn, errors.New(`the transaction has no condition and no operation: list some under "if", "then" or "else"`)
	}
	return txn, p.json.end()
}

func (p *txnParser) conditions(at place) (conditions []client.Condition, err error) {
	err = p.json.list(at, func(at place) error {
		item, err := p.item(at, conditionFields)
		switch {
		case err != nil:
			return err
		case item.verb != verbTest:
			return at.field("key").errorf("a condition needs this field")
		case !exactlyOne(item.revision != nil, item.value != nil):
			return at.errorf(`a condition tests either a "revision" or a "value"`)
		case item.value != nil:
			conditions = append(conditions, client.ValueIs(item.key, item.is, item.value))
		case *item.revision < 0:
			return at.field("revision").errorf("it cannot be negative; 0 means absent")
		default:
			conditions = append(conditions, client.RevisionIs(item.key, item.is, *item.revision))
		}
		return nil
	})
	return conditions, err
}

func (p *txnParser) operations(at place) (ops []client.Op, verbs []verb, err error) {
	err = p.json.list(at, func(at place) error {
		item, err := p.item(at, operationFields)
		if err != nil {
			return err
		}
		ops, verbs = append(ops, item.operation()), append(verbs, item.verb)
		return item.checkOperation(at)
	})
	return ops, verbs, err
}

func (item txnItem) checkOperation(at place) error {
	switch {
	case item.verb == "":
		return at.errorf(`an operation names its key as "put", "delete", "add" or "get"`)
	case (item.verb == verbPut) != (item.value != nil):
		return at.field("value").errorf("a put needs this field, and no other operation takes it")
	case (item.verb == verbAdd) != (item.delta != nil):
		return at.field("delta").errorf("an add needs this field, and no other operation takes it")
	case item.verb != verbPut && item.ttl != 0:
		return at.field("ttl").errorf("only a put takes this field")
	}
	return nil
}

func (item txnItem) operation() client.Op {
	switch {
	case item.ttl != 0:
		return client.OpPutTTL(item.key, item.value, item.ttl)
	case item.value != nil:
		return client.OpPut(item.key, item.value)
	case item.delta != nil:
		return client.OpAdd(item.key, *item.delta)
	case item.verb == verbDelete:
		return client.OpDelete(item.key)
	default:
		return client.OpGet(item.key)
	}
}

// item also counts towards the limits, so that a transaction past them is not read to its end.
func (p *txnParser) item(at place, fields []string) (item txnItem, err error) {
	err = p.json.object(at, fields, func(name string, at place) error {
		if name == "revision" || name == "delta" {
			n, err := p.json.integer(at)
			item.setNumber(name, n)
			return err
		}
		text, err := p.json.text(at)
		if err != nil {
			return err
		}
		if err := item.setText(p.notation, name, text); err != nil {
			return at.errorf("%w", err)
		}
		return nil
	})
	if err != nil {
		return item, err
	}
	p.items, p.bytes = p.items+1, p.bytes+len(item.key)+len(item.value)
	if err := meta.CheckTransactionSize(p.items, p.bytes); err != nil {
		return item, at.errorf("by here the %w", err)
	}
	return item, nil
}

func (item *txnItem) setNumber(name string, n int64) {
	if name == "revision" {
		item.revision = &n
	} else {
		item.delta = &n
	}
}

func (item *txnItem) setText(n notation, name, text string) (err error) {
	name, encoded := strings.CutSuffix(name, "_base64")
	if encoded {
		raw, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return errors.New("it is not base64, in the standard alphabet and with padding")
		}
		n, text = asText, string(raw)
	}
	switch {
	case name == "ttl":
		item.ttl, err = parseTTL(text)
	case name == "is":
		var known bool
		if item.is, known = comparisons[text]; !known {
			return errors.New(`a comparison is "equal", "not_equal", "less" or "greater"`)
		}
	case name == "value" && item.value != nil:
		return errors.New(`give either "value" or "value_base64"`)
	case name == "value":
		item.value, err = n.parseValue(text)
	case item.verb != "":
		return errors.New(`the key is given already, as "` + string(item.verb) + `"; each needs an object of its own`)
	default:
		item.verb = verb(name)
		item.key, err = n.parseKey(text)
	}
	return err
}
