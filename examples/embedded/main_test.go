package main

import "testing"

func TestTheCountSurvivesARestart(t *testing.T) {
	data := t.TempDir()
	for want := int64(1); want <= 2; want++ {
		if runs, err := countRun(t.Context(), data); err != nil || runs != want {
			t.Fatalf("run %d counted %d, %v", want, runs, err)
		}
	}
}
