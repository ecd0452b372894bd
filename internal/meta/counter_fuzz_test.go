package meta

import (
	"math"
	"math/big"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
)

func FuzzAddAgreesWithBigIntegers(f *testing.F) {
	for _, counter := range []string{"0", "-1\r\n", "+7", "9223372036854775807", "9223372036854775808", "1_0", ""} {
		f.Add(counter, int64(1))
		f.Add(counter, int64(math.MinInt64))
	}
	f.Fuzz(func(t *testing.T, counter string, delta int64) {
		want := api.Outcome_OK
		exact, number := new(big.Int).SetString(strings.Trim(counter, " \t\r\n"), 10)
		if !number || !exact.IsInt64() {
			want = api.Outcome_NOT_A_NUMBER
		} else if !exact.Add(exact, big.NewInt(delta)).IsInt64() {
			want = api.Outcome_OVERFLOW
		}
		if sum, got := Add([]byte(counter), delta); got != want || got == api.Outcome_OK && sum != exact.Int64() {
			t.Fatalf("%q plus %d gives %d, %v; want %v, %v", counter, delta, sum, got, exact, want)
		}
	})
}
