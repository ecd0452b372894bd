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
// Writing, sending and applying all overlap. A leader sends entries while it syncs them, and a message that vouches for
// something is held back here until Synced says that it is on disk, so a host cannot get that order wrong.
//
// Beyond the paper (Ongaro and Ousterhout, 2014; "§" in comments) it has, from Ongaro's thesis, pre-vote, check-quorum,
// leadership transfer, learners, confirmed reads, and changes of membership, one at a time or joint, which take effect
// when they are appended. For hosts with many groups, an idle group goes quiet and needs no ticks: see Raft.Quiet.
//
// A replica whose disk may have lost synced writes can rejoin safely: see HardState.InDoubt. One that finds a committed
// entry contradicted stops, and does not panic: see Raft.Stop.
//
// There are no leases, so safety never depends on time. Snapshots and the questions that confirm a read travel by the
// host's own means, since only it can stream the one and batch the other across groups.
package raft
