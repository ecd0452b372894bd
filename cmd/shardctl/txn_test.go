package main

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
)

func TestTransactionsAsPeopleSaveThem(t *testing.T) {
	const clean = `{"if":[{"key":"ü","revision":7,"is":"less"}],` + "\n" + `"then":[{"put":"a","value":"","ttl":"1m"}],"else":[{"delta":-1,"add":"b"}]}`
	want := client.Txn{
		If:   []client.Condition{client.RevisionIs("ü", client.Less, 7)},
		Then: []client.Op{client.OpPutTTL("a", []byte{}, time.Minute)},
		Else: []client.Op{client.OpAdd("b", -1)},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean + "\r\n")
	expect.NoError(t, err)
	for _, input := range []string{clean, "\ufeff" + clean, strings.ReplaceAll("\n"+clean+"\n \n\n", "\n", "\r\n"), utf16} {
		if got, err := parseTxn(asText, []byte(input)); err != nil || !reflect.DeepEqual(got.txn(), want) {
			t.Errorf("%q: got %+v, %v", input, got, err)
		}
	}
}

func TestABadTransactionNamesThePlace(t *testing.T) {
	third := func(op string) string { return `{"then":[{"get":"a"},{"get":"b"},` + op + `]}` }
	for input, want := range map[string]string{
		"\r\n":                         "standard input is empty",
		`[]`:                           "standard input: it must be an object, not a list",
		`{"then":[]}`:                  "the transaction has no condition",
		`{"Then":[]}`:                  "Then: there is no such field; there are if, then and else",
		`{"\u001b":[]}`:                `"\x1b": there is no such field`,
		`{"if":[],"if":[]}`:            "if: the field is given twice",
		`{"if":null}`:                  "if: it must be a list, not null",
		`{"else":["a"]}`:               "else[0]: it must be an object, not a string",
		`{"then":[{"get":"a"}]} {}`:    `standard input: "{}" follows`,
		`{"then":[{"get":"a"}]`:        "standard input: malformed JSON on line 1: unexpected EOF",
		"{\"then\":[\n{\"get\":a}\n]}": "then[0].get: malformed JSON on line 2: invalid character 'a'",
		`{"then":[{"get":"a"},]}`:      "then[1]: malformed JSON",

		`null`:                                   "standard input: it must be an object, not null",
		third(`null`):                            "then[2]: it must be an object, not null",
		third(`{"get":"a","ttl":null}`):          "then[2].ttl: it must be a string, not null",
		third(`{"get":"a","delta":null}`):        "then[2].delta: it must be a number, not null",
		third(`{"add":"a","delta":1e3}`):         "then[2].delta: it must be a whole number",
		third(`{"Get":"a"}`):                     "then[2].Get: there is no such field",
		third(`{"get":"a","get_base64":"YQ=="}`): "then[2].get_base64: ",
		`{"if":[null]}`:                          "if[0]: it must be an object, not null",
		`{"if":[{"is":null}]}`:                   "if[0].is: it must be a string, not null",
		`{"if":[{"put":"a"}]}`:                   "if[0].put: there is no such field",

		`{"if":[{"revision":1}]}`:                       "if[0].key: a condition needs",
		`{"if":[{"key":"a"}]}`:                          "if[0]: a condition tests either",
		`{"if":[{"key":"a","revision":1,"value":""}]}`:  "if[0]: a condition tests either",
		`{"if":[{"key":"a","revision":"1"}]}`:           "if[0].revision: it must be a number, not a string",
		`{"if":[{"key":"a","revision":-1}]}`:            "if[0].revision: it cannot be negative",
		`{"if":[{"key":"a","revision":1,"is":"more"}]}`: "if[0].is: a comparison is",

		third(`{}`):                                          "then[2]: an operation names its key",
		third(`{"put":"a","vaule":"1"}`):                     "then[2].vaule: there is no such field",
		third(`{"put":"a","value":1}`):                       "then[2].value: it must be a string, not a number",
		third(`{"put":"a","value":"1","value":"2"}`):         "then[2].value: the field is given twice",
		third(`{"put":"a","value":"","value_base64":""}`):    "then[2].value_base64: give either",
		third(`{"put":"a"}`):                                 "then[2].value: a put needs",
		third(`{"delete":"a","value":""}`):                   "then[2].value: a put needs",
		third(`{"put":"a","value":"","get":"b"}`):            "then[2].get: the key is given already",
		third(`{"put":"a","value":"","ttl":"0s"}`):           "then[2].ttl: a time to live is above zero",
		third(`{"put":"a","value":"","ttl":30}`):             "then[2].ttl: it must be a string",
		third(`{"get":"a","ttl":"1s"}`):                      "then[2].ttl: only a put",
		third(`{"add":"a"}`):                                 "then[2].delta: an add needs",
		third(`{"add":"a","delta":1.5}`):                     "then[2].delta: it must be a whole number",
		third(`{"add":"a","delta":9223372036854775808}`):     "then[2].delta: it must be a whole number",
		third(`{"get":""}`):                                  "then[2].get: ",
		third(`{"get_base64":"!"}`):                          "then[2].get_base64: it is not base64",
		third(`{"get":"` + "\xff" + `"}`):                    "then[2].get: malformed JSON on line 1: invalid UTF-8; bytes that are not UTF-8 go in a _base64 field",
		third(`{"get":"\\ufffd\ud800"}`):                     "then[2].get: malformed JSON on line 1: invalid surrogate pair",
		third(`{"get":"` + strings.Repeat("k", 4097) + `"}`): "then[2].get: key is too large",

		"\ufeff" + third(`{"get":"`+"\xff"+`"}`): "then[2].get: malformed JSON on line 1: invalid UTF-8; bytes that are not UTF-8 go in a _base64 field",
	} {
		if _, err := parseTxn(asText, []byte(input)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %s", input, err, want)
		}
	}
}

func TestATransactionPastALimitIsNotReadToItsEnd(t *testing.T) {
	short.Skip(t)
	large := `{"put":"k","value":"` + strings.Repeat("v", 4<<20-1) + `"},`
	for input, want := range map[string]string{
		strings.Repeat(`{"get":"k"},`, 100_001):   "then[100000]: by here the transaction is too large",
		strings.Repeat(large, 4) + `{"get":"k"},`: "then[4]: by here the transaction is too large",
	} {
		session{t: t, stdin: `{"then":[` + input + "no JSON"}.run("txn").Want(exitBadInput, want)
	}
	endless, err := os.Open("/dev/zero")
	expect.NoError(t, err)
	defer endless.Close()
	ctl := session{t: t}
	ctl.execute(endless, ctl.file(""), []string{"txn"}).Want(exitBadInput, "too large", "16 MiB")
}
