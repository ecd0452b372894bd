package main

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
)

// parsedTxn is the JSON document that the txn command reads.
type parsedTxn struct {
	If   []client.Condition `json:"if"`
	Then []operation        `json:"then"`
	Else []operation        `json:"else"`
}

// operation is a client.Op with its verb, which the command prints and which the Op's result does not tell.
type operation struct {
	op   client.Op
	verb verb
}

// verb is the name of the field that holds an operation's key, and so says what is done with the key.
type verb string

const (
	verbPut    verb = "put"
	verbDelete verb = "delete"
	verbAdd    verb = "add"
	verbGet    verb = "get"
)

// conditionFields is a condition as it is written. A field that is left out stays nil.
type conditionFields struct {
	Key         *string `json:"key"`
	Revision    *int64  `json:"revision"`
	Value       *string `json:"value"`
	Is          string  `json:"is"`
	KeyBase64   *string `json:"key_base64"`
	ValueBase64 *string `json:"value_base64"`
}

// operationFields is an operation as it is written. A field that is left out stays nil.
type operationFields struct {
	Put          *string `json:"put"`
	Delete       *string `json:"delete"`
	Add          *string `json:"add"`
	Get          *string `json:"get"`
	Value        *string `json:"value"`
	TTL          *string `json:"ttl"`
	Delta        *int64  `json:"delta"`
	PutBase64    *string `json:"put_base64"`
	DeleteBase64 *string `json:"delete_base64"`
	AddBase64    *string `json:"add_base64"`
	GetBase64    *string `json:"get_base64"`
	ValueBase64  *string `json:"value_base64"`
}

var comparisons = map[string]client.Comparison{
	"equal": client.Equal, "not_equal": client.NotEqual, "less": client.Less, "greater": client.Greater,
}

// txn returns the transaction in the client's form.
func (t parsedTxn) txn() client.Txn {
	op := func(o operation) client.Op { return o.op }
	return client.Txn{If: t.If, Then: mapped(t.Then, op), Else: mapped(t.Else, op)}
}

// txnParser checks and converts each condition and operation as soon as the JSON library has decoded it.
type txnParser struct {
	notation notation
	// items and bytes count towards the limits, so that a transaction past them is not decoded to its end.
	items, bytes int
}

// parseTxn decodes a transaction strictly, since a lax reading could change a write unnoticed. The library refuses a
// field that is unknown, repeated or in the wrong case, and text that is not Unicode; refuseNull does the rest.
func parseTxn(n notation, input []byte) (txn parsedTxn, err error) {
	input, err = io.ReadAll(decoded(bytes.NewReader(input)))
	if err != nil {
		return txn, err
	}
	if len(bytes.TrimSpace(input)) == 0 {
		return txn, errors.New(`standard input is empty: give a transaction such as {"then":[{"put":"a","value":"1"}]}`)
	}
	p := txnParser{notation: n}
	hooks := json.JoinUnmarshalers(
		json.UnmarshalFromFunc(refuseNull), json.UnmarshalFromFunc(p.condition), json.UnmarshalFromFunc(p.operation))
	decoder := jsontext.NewDecoder(bytes.NewReader(input))
	if err := json.UnmarshalDecode(decoder, &txn, json.RejectUnknownMembers(true), json.WithUnmarshalers(hooks)); err != nil {
		return txn, explainTxnError(err, decoder, input)
	}
	if p.items == 0 {
		return txn, errors.New(`the transaction has no condition and no operation: list some under "if", "then" or "else"`)
	}
	if rest := bytes.TrimSpace(input[decoder.InputOffset():]); len(rest) > 0 {
		return txn, fmt.Errorf("standard input: %.20q follows the JSON object; give only one", rest)
	}
	return txn, nil
}

// refuseNull sees every value first. The library would take a null for a field that is left out.
func refuseNull(d *jsontext.Decoder, into any) error {
	if d.PeekKind() != 'n' {
		return errors.ErrUnsupported // The library then decodes the value as usual.
	}
	return cmp.Or[error](d.SkipValue(), &json.SemanticError{JSONKind: 'n', GoType: reflect.TypeOf(into)})
}

// condition decodes one item of "if".
func (p *txnParser) condition(d *jsontext.Decoder, into *client.Condition) error {
	f := conditionFields{Is: "equal"}
	if err := json.UnmarshalDecode(d, &f); err != nil {
		return err
	}
	key, keyErr := parseBytesField(p.notation, "key", f.Key, f.KeyBase64, notation.parseKey)
	value, valueErr := parseBytesField(p.notation, "value", f.Value, f.ValueBase64, notation.parseValue)
	is, known := comparisons[f.Is]
	switch err := cmp.Or(keyErr, valueErr); {
	case err != nil:
		return err
	case !known:
		return fieldError{"is", errors.New(`a comparison is "equal", "not_equal", "less" or "greater"`)}
	case key == "":
		return fieldError{"key", errors.New("a condition needs this field")}
	case !exactlyOne(f.Revision != nil, value != nil):
		return errors.New(`a condition tests either a "revision" or a "value"`)
	case value != nil:
		*into = client.ValueIs(key, is, value)
	case *f.Revision < 0:
		return fieldError{"revision", errors.New("it cannot be negative; 0 means absent")}
	default:
		*into = client.RevisionIs(key, is, *f.Revision)
	}
	return p.count(key, value)
}

// operation decodes one item of "then" or "else".
func (p *txnParser) operation(d *jsontext.Decoder, into *operation) error {
	var f operationFields
	if err := json.UnmarshalDecode(d, &f); err != nil {
		return err
	}
	verb, key, keyErr := f.key(p.notation)
	value, valueErr := parseBytesField(p.notation, "value", f.Value, f.ValueBase64, notation.parseValue)
	into.verb = verb
	switch err := cmp.Or(keyErr, valueErr); {
	case err != nil:
		return err
	case verb == "":
		return errors.New(`an operation names its key as "put", "delete", "add" or "get"`)
	case (verb == verbPut) != (value != nil):
		return fieldError{"value", errors.New("a put needs this field, and no other operation takes it")}
	case (verb == verbAdd) != (f.Delta != nil):
		return fieldError{"delta", errors.New("an add needs this field, and no other operation takes it")}
	case verb != verbPut && f.TTL != nil:
		return fieldError{"ttl", errors.New("only a put takes this field")}
	case f.TTL != nil:
		ttl, err := parseTTL(*f.TTL)
		if err != nil {
			return fieldError{"ttl", err}
		}
		into.op = client.OpPutTTL(key, value, ttl)
	case verb == verbPut:
		into.op = client.OpPut(key, value)
	case verb == verbAdd:
		into.op = client.OpAdd(key, *f.Delta)
	case verb == verbDelete:
		into.op = client.OpDelete(key)
	default:
		into.op = client.OpGet(key)
	}
	return p.count(key, value)
}

// key finds the one field that names the operation's key. The verb is empty if there is no such field.
func (f operationFields) key(n notation) (found verb, key string, err error) {
	for _, field := range []struct {
		verb          verb
		text, encoded *string
	}{
		{verbPut, f.Put, f.PutBase64}, {verbDelete, f.Delete, f.DeleteBase64}, {verbAdd, f.Add, f.AddBase64}, {verbGet, f.Get, f.GetBase64},
	} {
		switch given, err := parseBytesField(n, string(field.verb), field.text, field.encoded, notation.parseKey); {
		case err != nil:
			return "", "", err
		case given != "" && found != "":
			err = fmt.Errorf("the key is given already, as %q; each needs an object of its own", found)
			return "", "", fieldError{string(field.verb), err}
		case given != "":
			found, key = field.verb, given
		}
	}
	return found, key, nil
}

// count adds an item to the transaction's size, and checks that against the limits.
func (p *txnParser) count(key string, value []byte) error {
	p.items++
	p.bytes += len(key) + len(value)
	if err := meta.CheckTransactionSize(p.items, p.bytes); err != nil {
		return fmt.Errorf("by here the %w", err)
	}
	return nil
}

// parseBytesField reads a key or a value from the field called name, or from its twin name_base64. With neither, it
// returns the zero T, which parse never does.
func parseBytesField[T any](n notation, name string, text, encoded *string, parse func(notation, string) (T, error)) (parsed T, err error) {
	switch {
	case text != nil && encoded != nil:
		return parsed, fieldError{name + "_base64", fmt.Errorf(`give either "%s" or "%[1]s_base64"`, name)}
	case text != nil:
		parsed, err = parse(n, *text)
	case encoded != nil:
		name += "_base64"
		raw, decodeErr := base64.StdEncoding.DecodeString(*encoded)
		if decodeErr != nil {
			return parsed, fieldError{name, errors.New("it is not base64, in the standard alphabet and with padding")}
		}
		parsed, err = parse(asText, string(raw))
	}
	if err != nil {
		return parsed, fieldError{name, err}
	}
	return parsed, nil
}

// fieldError is a fault in one field of the condition or operation that has just been decoded.
type fieldError struct {
	field string
	error
}

var (
	// foundKinds names the kinds of JSON value, and wantedKinds the kind that each kind of Go type is decoded from.
	foundKinds = map[jsontext.Kind]string{
		'{': "an object", '[': "a list", '"': "a string", '0': "a number", 't': "true", 'f': "false", 'n': "null",
	}
	wantedKinds = map[reflect.Kind]string{
		reflect.Struct: "an object", reflect.Slice: "a list", reflect.String: "a string", reflect.Int64: "a number",
	}
)

// explainTxnError rewords an error of the JSON library, which speaks of Go types, and puts its place in front.
func explainTxnError(err error, d *jsontext.Decoder, input []byte) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		at := syntax.JSONPointer
		// For a fault between two items the library names only the list. The item that should have come next says more.
		if kind, items := d.StackIndex(d.StackDepth()); kind == '[' && at.Parent() == "" {
			at = at.AppendToken(fmt.Sprint(items))
		}
		return fmt.Errorf("%s: %w", place(at), explainSyntax(syntax, input))
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return fmt.Errorf("standard input: malformed JSON: %w", err)
	}
	at := semantic.JSONPointer
	if fault, ok := errors.AsType[fieldError](err); ok {
		at = at.AppendToken(fault.field)
	}
	return fmt.Errorf("%s: %w", place(at), explainSemantics(semantic))
}

// explainSyntax words a fault in the JSON itself, with its line.
func explainSyntax(e *jsontext.SyntacticError, input []byte) error {
	line := 1 + bytes.Count(input[:min(e.ByteOffset, int64(len(input)))], []byte("\n"))
	switch {
	case errors.Is(e.Err, jsontext.ErrDuplicateName):
		return errors.New("the field is given twice")
	case !utf8.Valid(input):
		return fmt.Errorf("malformed JSON on line %d: %w; bytes that are not UTF-8 go in a _base64 field", line, e.Err)
	default:
		return fmt.Errorf("malformed JSON on line %d: %w", line, e.Err)
	}
}

// explainSemantics words a value that is good JSON but does not fit its field. Errors of txnParser pass through as they
// are.
func explainSemantics(e *json.SemanticError) error {
	wanted := e.GoType
	for wanted.Kind() == reflect.Pointer {
		wanted = wanted.Elem()
	}
	switch {
	case errors.Is(e.Err, json.ErrUnknownName):
		names := mapped(slices.Collect(wanted.Fields()), func(f reflect.StructField) string { return f.Tag.Get("json") })
		return fmt.Errorf("there is no such field; there are %s", english.WordSeries(names, "and"))
	case e.Err == nil:
		return fmt.Errorf("it must be %s, not %s", wantedKinds[wanted.Kind()], foundKinds[e.JSONKind])
	case wanted.Kind() == reflect.Int64:
		return fmt.Errorf("it must be a whole number that fits in 64 bits, not %.40s", e.JSONValue)
	default:
		return e.Err
	}
}

// place writes a JSON pointer into a transaction as people would: /then/2/value becomes then[2].value.
func place(pointer jsontext.Pointer) string {
	at := "standard input"
	for depth, token := range slices.Collect(pointer.Tokens()) {
		if meta.Legible(token) != token || len(token) > 40 {
			token = fmt.Sprintf("%.40q", token)
		}
		switch depth {
		case 0:
			at = token
		case 1:
			at += "[" + token + "]"
		default:
			at += "." + token
		}
	}
	return at
}
