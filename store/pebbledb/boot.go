package pebbledb

import "crypto/sha256"

// bootID names one run of the operating system, and so one life of its page cache. It is zero if that is unknown.
type bootID [16]byte

// currentBoot derives the id from the given name, or else from the operating system if the directory is on a real disk.
func currentBoot(name string, dir *directory) bootID {
	if name == "" && dir.real() {
		name = systemBoot()
	}
	if name == "" {
		return bootID{}
	}
	sum := sha256.Sum256([]byte(name))
	return bootID(sum[:])
}

// knownToBe reports whether both ids are known and equal.
func (b bootID) knownToBe(other bootID) bool { return b == other && b != bootID{} }
