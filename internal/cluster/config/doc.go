// Package config reads and changes the cluster record: the one value in the system shard that holds the members, the
// cluster's version, the settings, the grants and the barred certificates. Every node keeps a copy of the record.
//
// A change is an [Edit], which [Update] stores with a conditional put and runs again after a conflict. So rules that span
// the whole record hold however many operators and nodes act at once.
//
//   - record.go reads and updates the record.
//   - members.go, settings.go and access.go have the edits: of the members, of the settings, and of the grants and bars.
//   - restore.go keeps the mark of the last restore in step with the record.
//   - broadcast.go hands a new record to all members at once, and has their side of that.
//   - lease.go tells a node whether its copy of the record has every revoke.
package config
