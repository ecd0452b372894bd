// Package backup copies a cluster's keys to a directory or a stream and back, and imports keys in bulk. It runs in the
// client, over package kv.
//
// A backup is a full one, or an increment that holds the changes since another. Either may be a directory:
//
//	manifest.json   what the backup holds, and where; written last
//	data-0 ...      parts, one after another
//
// A part is one shard's rows, as a series of blocks: a length, a checksum, and that many bytes of meta.Rows.
// A stream has the same blocks, compressed and in any order, and then the manifest.
//
// The files of the package:
//
//   - manifest.go, block.go: the format, which knows nothing of clusters; writer.go and reader.go have it as a directory,
//     and stream.go as a stream
//   - backup.go: taking a backup from one snapshot; increment.go takes only the changes
//   - source.go: opening a directory, a file or a pipe; pipe.go keeps a job from hanging on the last
//   - chain.go: checking a full backup and its increments, and indexing their blocks; merge.go reads them as one
//   - restore.go: the steps of a restore, and what makes it safe to repeat; restore_keys.go loads the keys, and
//     restore_config.go the bars, grants and settings
//   - leases.go: what a backup holds of an etcd cluster's leases, and how they are restored into either kind of cluster
//   - mark.go: the cluster's mark of its last restore, and how a restore is abandoned
//   - import.go: an import, which sorts the rows into batches and picks where to split ahead of them
//   - progress.go: the progress reports and the errors of all these jobs
package backup
