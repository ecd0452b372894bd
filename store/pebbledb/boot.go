package pebbledb

import (
	"crypto/sha256"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// bootID names one run of the operating system, and so one life of its page cache. It is zero if that is unknown.
type bootID [16]byte

func currentBoot(opts Options) bootID {
	name := opts.Boot
	if name == "" && (opts.FS == nil || vfs.Root(opts.FS) == vfs.Default) {
		name = systemBoot()
	}
	if name == "" {
		return bootID{}
	}
	sum := sha256.Sum256([]byte(name))
	return bootID(sum[:])
}

func (b bootID) knownToBe(other bootID) bool { return b == other && b != bootID{} }
