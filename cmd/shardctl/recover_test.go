package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
)

func TestARecoveryPlanDoesNotReadRevisionsAsTimes(t *testing.T) {
	ahead := time.Date(2099, time.January, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	plan := client.Recovery{
		Losses:          []client.Loss{{Shard: 2, Survivor: 1, Revision: ahead}},
		Torn:            []client.TornTransaction{{Revision: ahead + 2, Kept: []string{"z"}}},
		UncheckedBefore: ahead - 1,
		Rollback:        &client.Rollback{Revision: ahead + 1},
	}
	var printed strings.Builder
	out := &output{Writer: bufio.NewWriter(&printed)}
	if err := errors.Join(printRecovery(out, plan, false), out.Flush()); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		fmt.Sprint("writes after revision ", ahead),
		fmt.Sprint("History before revision ", ahead-1),
		fmt.Sprintf("--roll-back-to %d\n      takes every shard back to that revision,", ahead+1),
	} {
		if !strings.Contains(printed.String(), want) {
			t.Errorf("the plan lacks %q:\n%s", want, &printed)
		}
	}
}
