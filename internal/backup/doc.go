// Package backup copies a cluster's keys to a directory and back, and imports keys in bulk. It runs in the client, over
// package kv.
//
// A backup is a directory:
//
//	manifest.json   what the backup holds, and where; written last
//	data-0 ...      parts, one after another
//
// A part is one shard's rows, as a series of blocks: a length, a checksum, and that many bytes of meta.Rows.
//
// The files of the package:
//
//   - manifest.go, writer.go, reader.go: the format, which knows nothing of clusters
//   - backup.go: taking a backup from one snapshot, and verifying one
//   - restore.go: the steps of a restore, and what makes it safe to repeat; restore_keys.go loads the keys, and
//     restore_config.go the bars, grants and settings
//   - import.go: an import, which sorts the rows into batches and picks where to split ahead of them
//   - progress.go: the progress reports and the errors of all these jobs
package backup
