package meta

import (
	"testing"
	"time"
)

// Rows come from any client and any file, so whatever passes the check must be safe to cut and to read to its end.
func FuzzRows(f *testing.F) {
	f.Add([]byte(Rows{}.Append(Row{Key: []byte("a")}).Append(Row{Key: []byte("b"), Value: []byte("1"), Expires: 1 << 50, TTL: time.Hour})), "b")
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\x7f\x01\x00\x00a"), "")
	f.Add([]byte(Rows{}.Append(Row{Key: []byte("a"), Revision: 9, EtcdFields: EtcdFields{Created: 2, Puts: 3, Lease: -1}})), "")
	f.Fuzz(func(t *testing.T, packed []byte, boundary string) {
		rows := Rows(packed)
		if rows.Check() != nil {
			return
		}
		first, rest := rows.Cut(boundary, BatchBytes)
		for _, part := range []Rows{first, rest} {
			if err := part.Check(); len(part) > 0 && err != nil {
				t.Errorf("%q is cut into %q: %v", rows, part, err)
			}
		}
		if first.Count()+rest.Count() != rows.Count() {
			t.Errorf("%q is cut into %q and %q", rows, first, rest)
		}
	})
}
