//go:build !linux

package main

import "syscall"

// dieWithParent does nothing, since only Linux has a parent-death signal. The guard alone kills the command.
func dieWithParent(*syscall.SysProcAttr) {}
