// Package raft is one replica of one Raft group, as a pure state machine.
//
// It has no goroutines, clock, disk or network, and no idea what its entries mean. Its host feeds it events and carries
// out what it asks for:
//
//	Step, Tick, Propose ──► Raft ──► Ready ──► send Messages at once
//	                         ▲  │         └──► write State and Entries, sync ──► Synced
//	                         │  └──► Committed ──► apply ──► Applied
//	                         └── Compact, Restore
//
// Writing, sending and applying all overlap. A leader sends entries while it syncs them, and a vote or an acknowledgement
// is held back here until Synced says that the state behind it is on disk, so a host cannot get that order wrong.
//
// Beyond the paper (Ongaro and Ousterhout, 2014; "§" in comments) it has, from Ongaro's thesis, pre-vote, check-quorum,
// leadership transfer, learners, ReadIndex, and conf changes, one at a time or joint, which take effect
// when they are appended. For hosts with many groups, an idle group quiesces and needs no ticks: see Raft.Quiet.
//
// A replica whose disk may have lost synced writes can rejoin safely: see HardState.InDoubt. One that finds a committed
// entry contradicted stops, and does not panic: see Raft.Stop.
//
// There are no leases, so safety never depends on time. Snapshots and ReadIndex requests travel by the host's own
// means, since only the host can stream the one and batch the other across groups.
//
// Start with raft.go (Step and Tick) and ready.go (the host's loop). The roles are in election.go, follower.go and leader.go,
// replication and flow control in progress.go, and the log in log.go. Each other file holds the feature that it is named for.
package raft
