package dump

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/shardd/shardd/internal/meta"
)

// describe puts each batch's rows in words.
func describe(in io.Reader, batchBytes int) (words string, failure error) {
	for batch, err := range Batches(in, batchBytes) {
		for row := range batch.Rows.All() {
			if words += fmt.Sprintf("%q=%q ", row.Key, row.Value); row.Expires != 0 {
				words += fmt.Sprintf("(%d, %v) ", row.Expires, row.TTL)
			}
		}
		if batch.Replaced+batch.Leased > 0 || batch.Limited {
			words += fmt.Sprintf("[%d replaced, %d leased, limited %v] ", batch.Replaced, batch.Leased, batch.Limited)
		}
		failure = err
	}
	return strings.TrimSpace(words), failure
}

func TestWhatIsRead(t *testing.T) {
	for input, want := range map[string]string{
		" \n": "",
		`{"value":"\u00e9\n","key":"a\"","revision":5}`:                                       `"a\""="é\n"`,
		`{"key_base64":"/w==","value_base64":"AP8="}`:                                         `"\xff"="\x00\xff"`,
		"{\n \"key\": \"a\",\n \"value\": \"\", \"expires\": null}":                           `"a"=""`,
		`{"key":"b","value":"1"} {"key":"a","value":"2"} {"key":"b","value":"3"}`:             `"a"="2" "b"="3" [1 replaced, 0 leased, limited false]`,
		`{"key":"a","value":"","expires":"2027-01-01T01:00:00.0000001+01:00"}`:                `"a"="" (1798761600000001, 0s)`,
		`{"key":"a","value":"","expires":"2027-01-01T00:00:30Z","revision":1798761600000000}`: `"a"="" (1798761630000000, 30s)`,
		`{"key":"a","value":"","expires":"2027-01-01 01:00:00+0100"}`:                         `"a"="" (1798761600000000, 0s)`,
		`{"header":{"cluster_id":14841639068965178418}}`:                                      "",
		`{"count":3,"more":true,"kvs":[{"key":"YQ==","lease":"0"},{"key":"Yg==","lease":7}]}`: `"a"="" [0 replaced, 1 leased, limited true]`,
	} {
		if got, err := describe(iotest.OneByteReader(strings.NewReader(input)), 1<<10); got != want || err != nil {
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
		got, err := describe(strings.NewReader(strings.Repeat(good, 300)+"\n"+line+"\n"+good), 1<<20)
		if !strings.HasPrefix(got, `"a"="1" [299 replaced`) || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50s\n gave %s, %v\n want %s", line, got, err, want)
		}
	}
	if _, err := describe(strings.NewReader(`{"kvs":[{"key":"YQ=="}`), 1); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("a dump that is cut short gave %v", err)
	}
}

func TestLayoutKeepsShardsNearTheirSize(t *testing.T) {
	const keys, batchKeys, target = 4000, 100, 6 << 10
	shuffled := rand.New(rand.NewPCG(1, 2)).Perm(keys)
	for name, order := range map[string]func(int) int{
		"ascending":  func(i int) int { return i },
		"descending": func(i int) int { return keys - i },
		"shuffled":   func(i int) int { return shuffled[i] },
	} {
		var input strings.Builder
		for i := range keys {
			fmt.Fprintf(&input, `{"key":"%06d","value":"0123456789"}`, order(i))
		}
		starts := []string{"", "000600"}
		layout, all := NewLayout(starts, target), meta.Rows{}
		for batch := range Batches(strings.NewReader(input.String()), batchKeys*20) {
			starts, all = append(starts, layout.Add(batch.Rows)...), append(all, batch.Rows...)
		}
		slices.Sort(starts)
		sizes := make([]int, len(starts))
		for row := range all.All() {
			sizes[sort.SearchStrings(starts, string(row.Key)+"\x00")-1] += len(all) / keys
		}
		if slices.Max(sizes) > 2*target || len(starts) > 3*len(all)/target {
			t.Errorf("%s keys make shards of %v bytes", name, sizes)
		}
	}
}

func FuzzBatches(f *testing.F) {
	f.Add(`{"key":"b","value":"1"}{"key_base64":"/w==","value":"","expires":"9999-01-01T00:00:00Z","revision":1798761600000000}`)
	f.Add(`{"header":{},"kvs":[{"key":"Yg==","value":"MQ=="},{"key":"YQ==","lease":1}],"more":true}`)
	f.Fuzz(func(t *testing.T, input string) {
		for batch := range Batches(strings.NewReader(input), 16) {
			if err := batch.Rows.Check(); len(batch.Rows) > 0 && err != nil {
				t.Errorf("a shard would refuse %q: %v", batch.Rows, err)
			}
		}
	})
}
