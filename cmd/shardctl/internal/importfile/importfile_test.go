package importfile

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
)

// describe puts the rows in words.
func describe(in io.Reader) (words string, failure error) {
	var omitted Omitted
	for row, err := range Rows(in, &omitted) {
		failure = err
		if err != nil {
			break
		}
		words += fmt.Sprintf("%q=%q ", row.Key, row.Value)
		if !row.Expires.IsZero() {
			words += fmt.Sprintf("(%d to %s) ", row.Revision, row.Expires.UTC().Format(time.RFC3339Nano))
		}
	}
	if omitted != (Omitted{}) {
		words += fmt.Sprintf("%+v", omitted)
	}
	return strings.TrimSpace(words), failure
}

func TestWhatIsRead(t *testing.T) {
	for input, want := range map[string]string{
		" \n": "",
		`{"value":"\u00e9\n","key":"a\"","revision":5}`:                                       `"a\""="é\n"`,
		`{"key_base64":"/w==","value_base64":"AP8="}`:                                         `"\xff"="\x00\xff"`,
		"{\n \"key\": \"a\",\n \"value\": \"\", \"expires\": null}":                           `"a"=""`,
		`{"key":"b","value":"1"} {"key":"a","value":"2"} {"key":"b","value":"3"}`:             `"b"="1" "a"="2" "b"="3"`,
		`{"key":"a","value":"","expires":"2027-01-01T01:00:00.0000001+01:00"}`:                `"a"="" (0 to 2027-01-01T00:00:00.0000001Z)`,
		`{"key":"a","value":"","expires":"2027-01-01T00:00:30Z","revision":1798761600000000}`: `"a"="" (1798761600000000 to 2027-01-01T00:00:30Z)`,
		`{"key":"a","value":"","expires":"2027-01-01 01:00:00+0100"}`:                         `"a"="" (0 to 2027-01-01T00:00:00Z)`,
		`{"header":{"cluster_id":14841639068965178418}}`:                                      "",
		`{"count":3,"more":true,"kvs":[{"key":"YQ==","lease":"0"},{"key":"Yg==","lease":7}]}`: `"a"="" {Leased:1 Limited:true}`,
	} {
		if got, err := describe(iotest.OneByteReader(strings.NewReader(input))); got != want || err != nil {
			t.Errorf("%s\n gave %s, %v\n want %s", input, got, err, want)
		}
	}
}

func TestABadLineIsNamedAndThoseBeforeItAreKept(t *testing.T) {
	const good = `{"key":"a","value":"1"}` + "\r\n"
	for line, want := range map[string]string{
		`key,value`:                               "line 302: malformed JSON",
		`["a","1"]`:                               "line 302: it is not a JSON object",
		`{"key":"b","value":"1"`:                  "line 302: malformed JSON",
		`{"key":"b","value":"1",}`:                "line 302: malformed JSON",
		`{"key":"b","value":"` + "\xe9" + `"}`:    "line 302: malformed JSON: invalid UTF-8",
		`{"key":"b","value":"\ud800"}`:            "line 302: malformed JSON",
		`{"key":"b","value":1}`:                   `line 302: "value": it must be a string`,
		`{"key":"b","revision":1}`:                "--keys-only",
		`{"value":"1"}`:                           `line 302: it has no "key"`,
		`{"key":"","value":"1"}`:                  "line 302: the key is empty",
		`{"key":"b","Value":"1"}`:                 `line 302: there is no field "Value"`,
		`{"key":"b","key_base64":"Yg=="}`:         `line 302: "key_base64" repeats`,
		`{"key_base64":"?","value":""}`:           `line 302: "key_base64": illegal base64`,
		`{"key":"b","value":"","expires":"soon"}`: `line 302: "expires": "soon" is not a time`,
		`{"kvs":[{"key":"Yg==","lease":1},` + "\n" + `{"key":"?"}]}`:            `line 303, key number 2: "key": illegal base64`,
		`{"key":"` + strings.Repeat("k", meta.MaxKeyBytes+1) + `","value":"1"}`: "line 302: key is too large: 4097 bytes",
	} {
		got, err := describe(strings.NewReader(strings.Repeat(good, 300) + "\n" + line + "\n" + good))
		if strings.Count(got, `"a"="1"`) != 300 || !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50s\n gave %.50s, %v\n want %s", line, got, err, want)
		}
	}
	if _, err := describe(strings.NewReader(`{"kvs":[{"key":"YQ=="}`)); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("a dump that is cut short gave %v", err)
	}
}

func FuzzRows(f *testing.F) {
	f.Add(`{"key":"b","value":"1"}{"key_base64":"/w==","value":"","expires":"9999-01-01T00:00:00Z","revision":1798761600000000}`)
	f.Add(`{"header":{},"kvs":[{"key":"Yg==","value":"MQ=="},{"key":"YQ==","lease":1}],"more":true}`)
	f.Fuzz(func(t *testing.T, input string) {
		for row, err := range Rows(strings.NewReader(input), &Omitted{}) {
			if refusal := meta.CheckKey(len(row.Key)); err == nil && refusal != nil {
				t.Errorf("a shard would refuse %q: %v", row.Key, refusal)
			}
		}
	})
}
