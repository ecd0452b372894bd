package server

import "github.com/cockroachdb/pebble/v2/vfs"

// OnDisk gives a node a disk of the test's own.
func (c Config) OnDisk(disk vfs.FS) Config {
	c.disk = disk
	return c
}
