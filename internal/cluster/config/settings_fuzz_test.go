package config

import (
	"testing"

	"google.golang.org/protobuf/proto"
)

// FuzzSet checks that a refused text changes nothing, and that an accepted one is printed as a text that means the same.
func FuzzSet(f *testing.F) {
	for _, s := range settingsOf(DefaultSettings()) {
		for _, text := range []string{s.initial, "", "1e99GiB", "1.5 mb", "9223372036854775807ns", "1h0m0.0015s"} {
			f.Add(s.name, text)
		}
	}
	f.Fuzz(func(t *testing.T, name, text string) {
		set, again := DefaultSettings(), DefaultSettings()
		if err := ParseSetting(set, name, text); err == nil {
			for _, printed := range DescribeSettings(set) {
				if err := ParseSetting(again, printed.Name, printed.Value); err != nil {
					t.Fatal(err)
				}
			}
		}
		if !proto.Equal(set, again) {
			t.Fatalf("setting %q to %q gives {%v}, which reads back as {%v}", name, text, set, again)
		}
	})
}
