// Package importfile reads the files that can be imported: the rows of shardctl scan --json, and etcdctl get -w json.
//
// It reads either as a stream of JSON objects, however those are laid out in lines, and holds one row at a time.
// parser.go reads shardctl's rows, etcd.go reads etcd's dumps, and source.go is the decoder under both.
package importfile

import (
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/shardd/shardd/client"
)

// Omitted is the keys of an etcd cluster that are not among a dump's rows.
type Omitted struct {
	// Leased counts those that were skipped for having a lease.
	Leased int64
	// Limited says that the dump was made with --limit, and lacks some keys of its range.
	Limited bool
}

var errStopped = errors.New("no more is wanted")

// Rows yields the input's rows and fills in omitted. A value lasts until the next row. An error comes last, names the
// line, and is a client.ErrInvalid.
func Rows(in io.Reader, omitted *Omitted) iter.Seq2[client.KV, error] {
	return func(yield func(client.KV, error) bool) {
		p := &parser{source: newSource(in), omitted: omitted, take: func(row client.KV) bool { return yield(row, nil) }}
		if err := p.run(); err != nil && !errors.Is(err, errStopped) {
			yield(client.KV{}, fmt.Errorf("%w: %s", client.ErrInvalid, err.Error()))
		}
	}
}
