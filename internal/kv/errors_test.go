package kv

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/shardd/shardd/router"
)

func TestAReasonLosesItsKindAndNothingElse(t *testing.T) {
	t.Parallel()
	const allKinds = "unavailable: outcome unknown: invalid request: "
	noLeader := fmt.Errorf("%w: no leader (%w)", ErrUnavailable, context.Canceled)
	noAnswer := &router.Failure{Kind: ErrUnknownOutcome, Reason: "no answer", Advice: "read it"}
	for want, err := range map[string]error{
		"no leader (context canceled)":                         noLeader,
		"delete: no answer; read it; run it again":             fmt.Errorf("delete: %w; run it again", noAnswer),
		`get "` + allKinds + `": no leader (context canceled)`: &keyError{"get", allKinds, noLeader},
		`get "` + allKinds + `": not found`:                    &keyError{"get", allKinds, ErrNotFound},
		`put "` + noAnswer.Error() + `": no answer; read it`:   &keyError{"put", noAnswer.Error(), noAnswer},
		`there is no right "` + allKinds + `"`:                 fmt.Errorf("%w: there is no right %q", ErrInvalid, allKinds),
		"the value is text":                                    fmt.Errorf("%w: the value is text", ErrCannotAdd),
		allKinds + "from the input":                            errors.New(allKinds + "from the input"),
	} {
		if got := Reason(err); got != want {
			t.Errorf("the reason of %q is %q, want %q", err, got, want)
		}
	}
	wantError(t, AsUnknownOutcome(&keyError{"get", allKinds, noLeader}, "try again"), ErrUnknownOutcome, allKinds+`": no leader`)
}
