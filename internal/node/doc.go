// Package node is one node's many shards as a single deterministic state machine.
//
//	Receive, Serve, Tick,          ┌──────┐            one Batch to sync
//	Synced, Finished, Refused, ──► │ turn │ ─► Output: a frame for each peer, replies for clients
//	Ran                            └──────┘            jobs that apply, read and copy; errands in other shards
//
// An event only changes the replicas that it names and marks them touched. EndTurn then advances each of those once,
// so work is done per batch, and a shard that nothing touches costs nothing. Time and randomness are inputs:
// the server and the simulator run this same code.
//
// # A put
//
//	Serve, dispatch, enter  requests.go          find the replica, and queue the request if it leads
//	advance, lead           replica.go           at the end of the turn
//	proposeWrites           writes.go            stamp all waiting writes, and propose them as one entry
//	takeReady               replica.go           put the entry in the turn's batch and frames
//	Synced, onRaftMessage   disk.go, replica.go  in later turns, until a majority has it
//	schedule, applyAndRead  apply.go             a job applies it to the shard's machine
//	answerProposal          writes.go            when the job has finished
//
// # A read
//
// It enters as a put does, and never reaches the log.
//
//	beginReads, sendRound   read_rounds.go       ask each peer whether it knows a later term
//	onRound, onAnswer       read_rounds.go       the peers vouch, and a majority confirms the read
//	takeReads, reads.run    read_jobs.go         the job that applies up to its index also answers it
//	finishReads             read_jobs.go         reply, or keep it until a lock is released
//
// # A split
//
// It comes from an operator as a request, or from placement as an order (orders.go) that becomes one.
//
//	serveAdmin              admin.go             try again at each advance, for as long as it has to wait
//	askForIDs               shard_ids.go         the system shard gives out ids for the new shards
//	serveSplit              split.go             propose one entry, which is applied as a put is
//	adoptChildren           split.go             each node makes the new replicas, and parks them
//	rouse                   sleep.go             the proposer leads each without an election
//
// Moves, transfers, merges and checks pass through serveAdmin too, and have a file each.
package node
