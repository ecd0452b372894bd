package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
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

// showRow is a key, a tab and a value.
func (o *output) showRow(kv client.KV) string {
	return o.show(kv.Key) + "\t" + o.show(string(kv.Value))
}

// list prints each item's object with --json, and otherwise a table of their cells.
func list[Item, Object any](o *output, items []Item, object func(Item) Object, header []string, cells func(Item) []string) error {
	if o.json {
		for _, item := range items {
			if err := o.encoder.Encode(object(item)); err != nil {
				return err
			}
		}
		return nil
	}
	table := tabwriter.NewWriter(o, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(header, "\t"))
	for _, item := range items {
		fmt.Fprintln(table, strings.Join(cells(item), "\t"))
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

func idStrings(ids []client.NodeID) []string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = id.String()
	}
	return names
}

func joinIDs(ids []client.NodeID) string { return strings.Join(idStrings(ids), ",") }

func textCell(text string) string { return asText.show(cmp.Or(text, "-")) }

func sizeCell(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func loadCell(calls int) string { return strconv.Itoa(calls) + "/s" }
