package backup

import (
	"slices"
	"testing"
)

func TestABackupFromBeforeHistoryMaxKeepsAShortHistoryShort(t *testing.T) {
	short, usual := Setting{Name: "history", Value: "1m30s"}, Setting{Name: "history", Value: "5m"}
	chosen := Setting{Name: "history-max", Value: "1h"}
	for _, c := range [][2][]Setting{
		{{short}, {short, {Name: "history-max", Value: "1m30s"}}},
		{{usual}, {usual}},
		{{short, chosen}, {short, chosen}},
	} {
		if got := withHistoryMax(c[0]); !slices.Equal(got, c[1]) {
			t.Errorf("%v is restored as %v, want %v", c[0], got, c[1])
		}
	}
}
