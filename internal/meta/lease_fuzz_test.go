package meta

import (
	"reflect"
	"testing"
	"time"
)

// A record that parses can be stored again as it is, and can be revoked if it is closed.
func FuzzLeaseRecord(f *testing.F) {
	f.Add(Lease{TTL: time.Minute}.Value())
	f.Add(Lease{TTL: MaxLeaseTTL, Ranges: []Range{Only("a"), {Start: "m"}}, Closed: 1}.Value())
	f.Fuzz(func(t *testing.T, value []byte) {
		lease, err := ParseLease(1, value, 2, 3)
		if err != nil {
			return
		}
		if again, err := ParseLease(1, lease.Value(), 2, 3); err != nil || !reflect.DeepEqual(again, lease) {
			t.Fatalf("%+v is stored as %+v, with %v", lease, again, err)
		}
		if lease.Closed != 0 && CheckKey(len(lease.Ranges[0].Start)) != nil {
			t.Fatalf("the revocation of %+v has no primary key", lease)
		}
	})
}
