package main

import "testing"

func FuzzByteSize(f *testing.F) {
	for _, text := range []string{"512MiB", "4 gb", "0", "-1", "0.1", "8EiB", "7.99EiB", "1e30", ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var size byteSize
		if err := size.Set(text); (err == nil) != (size > 0) || size < 0 {
			t.Fatalf("%q gives %d, %v", text, size, err)
		}
	})
}
