package main

import "syscall"

// dieWithParent covers the case that the guard is killed along with shardctl.
func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }
