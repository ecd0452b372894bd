package pebbledb

import "syscall"

// systemBoot is empty if the system does not say.
func systemBoot() string {
	id, _ := syscall.Sysctl("kern.bootsessionuuid")
	return id
}
