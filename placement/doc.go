// Package placement decides where replicas go and who leads them, and when shards split and merge.
// It is pure: time is an input, and the same calls always give the same results. The package is part of the server, and
// carries no promise of compatibility.
//
//	leaders' reports ──► Planner.Learn ──► shard map ─┐
//	                                                  ├─► Planner.Plan ──► orders, for the shards' leaders
//	          nodes, settings and the time (Cluster) ─┘
//
// A Planner keeps only soft state, so a new one just plans again. Each pass tallies the nodes as they will be once
// all that is ordered or under way has happened, and applies these rules in turn. A shard gets one order at a time.
//
//	repair.go      replace replicas on lost and leaving nodes; follow the setting for their number
//	zones.go       spread each shard over the zones as evenly as their nodes allow
//	disks.go       take data off nearly full disks
//	split.go       split what is too large
//	split_load.go  split what is too busy, and find the boundaries that do harm
//	merge.go       bring neighbours onto the same nodes and merge them, if they are small and idle or their boundary does harm
//	balance.go     even out replicas, then bytes
//	load.go        even out calls, by transfers if possible
//	leaders.go     even out leaderships
//
// view.go has the inputs and outputs, planner.go and shard_info.go what is kept between passes, and pass.go, tally.go and
// group.go the state of one pass. The rules share target.go, shares.go and orders.go.
//
// All but repair is optional, and leaves alone a shard with a replica that is down or behind. The one exception is
// to split a shard of twice the size allowed. The system shard is repaired and spread, and counts for nothing else.
//
// Planning comes to an end because the rules do not undo each other. No optional move crowds a zone. Evening out bytes
// keeps the replicas even, and evening out bytes, replicas or leaderships makes no node busier than it relieves.
// A rule that depends on a measurement acts only for a gain well above that measurement's noise.
//
// The shard's leader carries a move out with Begin and Next. It is three conf changes, each a descriptor:
//
//	voters A B C ──► learner D, leaving C ──► joint: A B D and A B C ──► voters A B D
//	                          └──► voters A B C, if D's node is lost
//
// The descriptor alone says where a move stands, so whoever leads next carries it on.
package placement
