//go:build !darwin

package pebbledb

import "os"

// systemBoot is empty if the system does not say.
func systemBoot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
}
