package main

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/shardd/shardd/internal/meta"
)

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
