package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/term"

	"github.com/shardd/shardd/client"
)

// output is standard output, in the form that the flags chose.
type output struct {
	*bufio.Writer
	notation
	json    bool
	file    *os.File
	encoder *json.Encoder
}

func newOutput(file *os.File) *output {
	o := &output{Writer: bufio.NewWriterSize(file, 64<<10), file: file}
	o.encoder = json.NewEncoder(o.Writer)
	o.encoder.SetEscapeHTML(false)
	return o
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// isFile reports whether output goes to a file, and so will not end up on the screen even through a pipe.
func (o *output) isFile() bool {
	info, err := o.file.Stat()
	return err == nil && info.Mode().IsRegular()
}

// result prints the object with --json, and otherwise the words.
func (o *output) result(object any, words string) error {
	if o.json {
		return o.encoder.Encode(object)
	}
	_, err := fmt.Fprintln(o, words)
	return err
}

// showRow formats a key, a tab and a value.
func (o *output) showRow(kv client.KV) string {
	return o.show(kv.Key) + "\t" + o.show(string(kv.Value))
}

// list prints each item's object with --json, and otherwise a table of their cells.
func list[Item, Object any](o *output, items []Item, object func(Item) Object, header []string, cells func(Item) []string) error {
	if !o.json {
		return o.table(header, mapped(items, cells))
	}
	for _, item := range items {
		if err := o.encoder.Encode(object(item)); err != nil {
			return err
		}
	}
	return nil
}

// table prints rows under a header, in aligned columns.
func (o *output) table(header []string, rows [][]string) error {
	table := tabwriter.NewWriter(o, 0, 0, 2, ' ', 0)
	for _, cells := range slices.Insert(rows, 0, header) {
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// textOrBase64 fills one of two JSON fields: NAME for UTF-8, and NAME_base64 for any other bytes.
func textOrBase64(bytes string) (text *string, base64 []byte) {
	if utf8.ValidString(bytes) {
		return &bytes, nil
	}
	return nil, []byte(bytes)
}

// mapped converts each item. The result is never nil, so that JSON shows no items as [] and not as null.
func mapped[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func idStrings(ids []client.NodeID) []string { return mapped(ids, client.NodeID.String) }

// seriesOf lists nodes in a sentence: n1, n2 and n3.
func seriesOf(ids []client.NodeID) string { return english.WordSeries(idStrings(ids), "and") }

func joinIDs(ids []client.NodeID) string { return strings.Join(idStrings(ids), ",") }

// textCell formats text for a table, with a dash for none.
func textCell(text string) string { return asText.show(cmp.Or(text, "-")) }

func sizeCell(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func loadCell(calls int) string { return strconv.Itoa(calls) + "/s" }

func countKeys(n int64) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), "key", "")
}

// nodeName returns a node's id as text, which is empty for no node.
func nodeName(id client.NodeID) string {
	if id == 0 {
		return ""
	}
	return id.String()
}

// rowJSON is a key as the data commands print it.
type rowJSON struct {
	Key         *string   `json:"key,omitempty"`
	KeyBase64   []byte    `json:"key_base64,omitempty"`
	Value       *string   `json:"value,omitempty"`
	ValueBase64 []byte    `json:"value_base64,omitempty"`
	Revision    int64     `json:"revision,omitempty"`
	Expires     time.Time `json:"expires,omitzero"`
	IsPrefix    bool      `json:"is_prefix,omitempty"`
}

// keyJSON returns a row without its value.
func keyJSON(kv client.KV) rowJSON {
	row := rowJSON{Revision: kv.Revision, Expires: kv.Expires.UTC(), IsPrefix: kv.IsPrefix}
	row.Key, row.KeyBase64 = textOrBase64(kv.Key)
	return row
}

// keyValueJSON returns a row with its value.
func keyValueJSON(kv client.KV) rowJSON {
	row := keyJSON(kv)
	row.Value, row.ValueBase64 = textOrBase64(string(kv.Value))
	return row
}

// typedJSON is a row with what happened to it, as watch and txn print it.
type typedJSON struct {
	Type string `json:"type"`
	rowJSON
}
