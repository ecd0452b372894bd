package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/shardd/shardd/client"
)

func TestAGapInTheShardsIsNamed(t *testing.T) {
	left, right := client.Shard{Range: client.Range{End: "m"}}, client.Shard{Range: client.Range{Start: "m"}}
	if err := checkCovered([]client.Shard{left, right}); err != nil {
		t.Errorf("a whole list gave %v", err)
	}
	f, ok := errors.AsType[failure](checkCovered([]client.Shard{left}))
	if !ok || f.code != exitNo || !strings.Contains(f.Error(), `["m", "")`) {
		t.Errorf("a list with a gap gave %v and exit code %d, want the gap and 1", f.error, f.code)
	}
}
