// Package recovery plans and drives an unsafe recovery: how a cluster goes on after shards have lost their majority for
// good. From an Inventory of what the live nodes hold, it works out the Plan that an operator reads, or the next Step of
// orders for the nodes. A Run takes those steps through a Cluster, which does all the I/O. The package is part of the
// server, and carries no promise of compatibility.
//
// A shard is available if it can still elect a leader, and lost if it cannot. The steps come in this order:
//
//	force-commit the system shard's log ─► recreate that shard, with the down nodes retired ─► wait until all live nodes know
//	        ─► force-commit the other lost shards' logs ─► roll committed transactions forward ─► (halt the available shards)
//	        ─► recreate shards for the lost keys ─► remove leftover replicas ─► (roll back)
//
// A follower holds acknowledged writes that it does not know to be committed, so the longest log of each lost shard is
// applied to its end. Applying may split or merge the shard, which is why each step is decided from a new inventory. The
// keys are then recreated as Raft groups of one voter, in a generation far above any other. Placement adds the other replicas.
//
// A transaction is torn if some of its writes survive and others do not. The links between its versions (meta.Link) show
// the tear, and the operator then has a Choice between keeping the surviving writes and rolling the whole cluster back.
//
// No step depends on memory of the one before, so a recovery that is cut short can simply be run again.
//
//	inventory.go     what the live nodes hold, and which shards are available
//	assignment.go    which surviving replica each lost key goes on from
//	plan.go          the plan, and the orders of the next step
//	confirm.go       acting only on what two inventories agree on
//	run.go           the loop that takes the steps
//	sources.go       which replicas to ask about transactions, and which writes may be missing
//	evidence.go      collecting their locks, decisions and versions
//	transaction.go   whether one transaction is torn
//	findings.go      the report on all transactions
//	roll_forward.go  finishing the transactions that committed
//	rollback.go      the operator's choice, and the rollback
package recovery
