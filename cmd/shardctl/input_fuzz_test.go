package main

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/expect"
)

// FuzzTransaction checks that what is accepted is JSON, and that a lax decoder finds no item in it that was passed over.
func FuzzTransaction(f *testing.F) {
	for _, input := range []string{
		`{"if":[{"key":"61","revision":7,"is":"less"}],"then":[{"put":"62","value":"","ttl":"1m"}],"else":[{"delta":-1,"add":"63"}]}`,
		`{"then":[{"get_base64":"/w=="},{"delete":"\ufffd\ud800"}]}`, "\ufeff" + `{"if":[{"key":"a","value":"b"}]} {}`, "\xff\xfe{\x00", `{"then":[,`,
	} {
		f.Add(false, []byte(input))
		f.Add(true, []byte(input))
	}
	f.Fuzz(func(t *testing.T, hex bool, input []byte) {
		txn, err := parseTxn(notation(hex), input)
		if err != nil {
			return
		}
		text, err := io.ReadAll(decoded(bytes.NewReader(input)))
		expect.NoError(t, err)
		var lax struct{ If, Then, Else []json.RawMessage }
		expect.NoError(t, json.Unmarshal(bytes.TrimSpace(text), &lax))
		if len(txn.If) != len(lax.If) || len(txn.Then) != len(lax.Then) || len(txn.Else) != len(lax.Else) {
			t.Fatalf("%q is read as %+v", input, txn)
		}
	})
}

// FuzzKeyFile checks that each line that is not blank gives one key that can be stored.
func FuzzKeyFile(f *testing.F) {
	for _, input := range []string{"a\nb", "\ufeff61\r\n\r\n 62 63\r\n", "\xff\xfea\x00\n\x00", "a\rb", "a\x00"} {
		f.Add(false, input)
		f.Add(true, input)
	}
	f.Fuzz(func(t *testing.T, hex bool, input string) {
		keys, err := readKeys(notation(hex), "the file", strings.NewReader(input))
		if err != nil {
			return
		}
		text, err := io.ReadAll(decoded(strings.NewReader(input)))
		expect.NoError(t, err)
		filled := 0
		for line := range bytes.Lines(text) {
			filled += min(len(bytes.TrimSpace(line)), 1)
		}
		if len(keys) != filled {
			t.Fatalf("%q is read as %q", input, keys)
		}
		for _, key := range keys {
			expect.NoError(t, meta.CheckKey(len(key)))
		}
	})
}
