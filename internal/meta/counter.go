package meta

import (
	"bytes"
	"strconv"

	"github.com/shardd/shardd/api"
)

// Add gives the sum of a stored counter and a delta. It allows space around the number, since a value piped in from a
// shell ends with a newline.
func Add(counter []byte, delta int64) (int64, api.Outcome) {
	count, err := strconv.ParseInt(string(bytes.Trim(counter, " \t\r\n")), 10, 64)
	if err != nil {
		return 0, api.Outcome_NOT_A_NUMBER
	}
	sum := count + delta
	if (sum < count) != (delta < 0) {
		return 0, api.Outcome_OVERFLOW
	}
	return sum, api.Outcome_OK
}
