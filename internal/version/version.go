// Package version names the running build.
package version

import "runtime/debug"

// stamped is set when linking, with -ldflags "-X github.com/shardd/shardd/internal/version.stamped=v1.2.3".
var stamped string

// String is the release if the linker was given one, else the module version that Go stamped, else "devel".
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
