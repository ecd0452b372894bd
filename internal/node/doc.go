// Package node is one node's many shards as a single deterministic state machine. Time and randomness are inputs, so the
// server (through package loop) and the simulator run this same code.
//
// # The turn
//
//	Receive, Serve, Tick, Synced,     ┌──────┐            one Batch to sync
//	Finished, TaskFinished, Refused ─►│ turn │─► Output:  a frame for each peer, and replies for clients
//	                                  └──────┘            jobs that apply, read and copy; coordinator tasks
//
// The host calls BeginTurn, passes in events, and calls EndTurn. An event changes only the replicas that it names, and
// marks them touched. EndTurn then advances each of those (Node.advance), so work is done per batch, and a shard that
// nothing touches costs nothing. Whatever may wait for the disk is a job, which the host runs on a worker.
//
// # The owners
//
// Node (node.go) only dispatches, and status.go only reads. All state belongs to owners, each of which is given the
// owners that it uses and nothing else. The function assemble in open.go builds them in order, so no use runs in a circle.
// In an owner's struct, what it was given comes first and its own state after a blank line.
//
// Four leaves are packages: hlc (the clocks), peers (liveness and the cluster record), quota (disk and memory) and turn
// (the output). An owner that uses hlc, peers and turn together embeds them as env. The other owners are here:
//
//	replica.go               replica, its phase and its leaderState; leaderships
//	replica_index.go         replicaIndex: replicas by shard id and by key
//	replica_set*.go          replicaSet: the only creator and remover of replicas, and writer of tombstones
//	replica_removal.go       removals: notices, queries and audits that bring the proof of a removal
//	split_guard.go           splitGuard: keeps the keys that a split's children may need
//	scheduler.go             scheduler: touched, awake, quiesced and parked replicas
//	raft_driver.go           raftDriver: Raft's messages, ticks and Ready
//	disk_writer.go           diskWriter: the turn's batch, and what waits for its sync
//	machine_jobs.go          machineJobs: one job at a time on each state machine
//	budget.go, limits.go     budget: the bounds on memory
//	request.go, intake.go    the kinds of operation; intake, which queues them at the leader
//	replies.go               responder: answers, refusals and routes
//	propose.go               proposer: writes, and one change at a time
//	counter.go               revisionCounter: gives out an etcd cluster's revisions, on the system shard's leader
//	counter_client.go        counterClient: every node's questions to it; counter_marks.go notes when it heard what
//	numbering.go             numberer: the writes that wait for those revisions; numbering_forecast.go counts them
//	apply.go                 applier: chooses each replica's next job, and applies entries
//	read_index.go            readIndex: ReadIndex rounds and closed timestamps
//	standing_acks.go         standingAcks: ReadIndex acks that hold until they are withdrawn
//	watch_quiet.go           quietShards: the idle shards for which the node speaks to watches, all at once
//	watch_quiet_polls.go     quietPolls: the polls that ask about those
//	read_jobs.go             reader: runs reads, and keeps those that are blocked
//	txn_coordinator.go       txnCoordinator: hands two-phase commits and the revocations of leases to the host's router
//	claims.go                claimQueues: the order of the callers that contend for a key
//	mvcc_gc.go               GC: moves the GC threshold, and walks versions
//	gc_threshold.go          gcPolicy: the history setting, the history hold, and GC pins
//	gc_compaction.go         the shorter history that a compaction through etcd's API leaves
//	gc_surplus.go            surplusBudget: how much history the node has room for beyond that setting
//	expiry.go, outages.go    expirer: times to live and overdue locks; the outages that give keys a grace
//	admin.go                 adminDispatcher, over split.go, merge.go, move.go and consistency_check.go
//	consistency_checksum.go  checksummer: a replica's part in a consistency check
//	snapshot_*.go            snapshotSender and snapshotReceiver
//	heartbeats.go            heartbeats: liveness, and the following of the peers' clocks
//	cluster_record.go        clusterRecord: takes newer copies of the record
//	placer.go                placer: runs package placement on the system shard's leader
//	placement_*.go           reporter and orderTaker: every node's end of placement, with load_*.go
//	lost_writes.go           doubts and rollCall: what a disk may have lost
//	unsafe_recovery.go       Recovery: the node's part in an unsafe recovery
//
// # A put
//
//	intake.go       serveClient, dispatch, enter  find the replica, and queue the write if it leads
//	node.go         advance, lead                 at the end of the turn
//	propose.go      proposeWrites                 stamp all waiting writes from the HLC, and propose them as one entry
//	raft_driver.go  takeReady                     put the entry in the turn's batch and frames
//	raft_driver.go  receive                       with diskWriter.synced, in later turns, until a majority has the entry
//	apply.go        schedule, applyAndRead        a job applies the entry to the shard's machine (package shard)
//	replies.go      answerProposal                when the job has finished
//
// # A put in an etcd cluster
//
// It differs only in where its revision comes from.
//
//	numbering.go       ask                 count the waiting writes that will change something
//	counter_client.go  endTurn             ask the counter for that many, over all shards
//	counter.go         serve               the system shard's leader has its term confirmed, and answers
//	numbering.go       stamp               propose the writes as one entry
//
// # A linearizable read (ReadIndex)
//
// A read enters as a put does, and never reaches the log.
//
//	read_index.go  beginBatch, addToRound  note the commit index, and ask each peer whether it knows a later term
//	read_index.go  onRequest, onAck        the peers acknowledge, and confirmReads finds a majority
//	read_jobs.go   take, readJob.run       the job that applies up to that index also runs the read
//	shard/read.go  Get, Read               read the keys
//	read_jobs.go   finish                  reply; a scan waits here for a lock, while a get is answered LOCKED and resent
//
// # A watch over idle shards
//
// Each shard's first poll is a read, whose ReadIndex round also asks for standing acks.
//
//	read_jobs.go          answer    the poll has had all that the shard has, so its answer carries a cursor
//	watch_quiet_polls.go  serve     from then on the client sends one poll for all such shards here
//	watch_quiet.go        closeNow  one request to each peer closes a timestamp for them all
//	watch_quiet.go        review    a new entry, or the end of the leadership, wakes a shard
//	watch_quiet_polls.go  endTurn   the answer names it, and the client polls that shard itself again
//
// # A cross-shard commit
//
// The client sends the whole transaction to the leader of the shard that holds its primary key.
//
//	intake.go                  queue          check the disk quota
//	txn_coordinator.go         coordinate     give the host a coordinator task
//	router/txn_coordinator.go                 the host's router runs two-phase commit
//	propose.go                 proposeWrites  each prepare, decision and lock resolution comes to its shard as a put does
//	node.go                    TaskFinished   answer the client
//	expiry.go                  sweep, act     if the coordinator dies, each shard finds its locks overdue
//	txn_coordinator.go         resolveLocks   and starts a task that asks the primary key's shard for the outcome
//
// # MVCC GC
//
//	gc_surplus.go    weigh, allowed                how much of history-max the shard's nodes have room for
//	gc_threshold.go  historyStart, thresholdLimit  how much history may go, given the setting, the hold and the pins
//	propose.go       proposeBatches, stampFor      writes carry all that to the shard, which moves its GC threshold
//	mvcc_gc.go       setTimer, tick                an idle shard gets a command of its own for that
//	apply.go         schedule                      each replica finds that it has garbage
//	mvcc_gc.go       walkWhileIdle, catchUp        and deletes it in short jobs, with shard/mvcc_gc.go
//
// # A split
//
// A split comes from an operator as a request, or from placement as an order (placement_orders.go).
//
//	admin.go                 serve          try again at each advance, for as long as the split has to wait
//	split.go                 serve          get ids from the system shard (askForIDs), and propose one entry
//	replica_set_handover.go  adoptChildren  each node applies the entry, makes the new replicas, and parks them
//	scheduler.go             wake           the proposer leads each child without an election
//
// # A merge
//
//	merge.go                 serve            the left shard's leader logs that it is absorbing the right
//	merge.go                 onPoll           the right shard's leader logs a freeze, and each node says when it has that
//	merge.go                 continueMerge    once all are frozen, the left leader proposes the absorb entry
//	apply.go                 prepareToAbsorb  each node withdraws its right replica, and then applies the entry (shard/merge.go)
//	replica_set_handover.go  finishAbsorbing  the left replica alone owns the keys
//
// # The removal of a replica
//
//	move.go             serveMove, continueMove  the leader proposes conf changes, the last of which drops the replica
//	replica_removal.go  notifyIfRemoved          those that apply it send the descriptor to the removed replica's node
//	replica_set.go      learnDescriptor          which takes that as proof
//	split_guard.go      mayDropKeys              unless a split in the replica's log may still need its keys
//	replica_set.go      remove                   refuse its calls, and journal a tombstone
//	replica_set.go      destroy                  once that is synced, a job deletes its log and keys
package node
