// Package router decides where a client's calls go, how they are batched, and when they are sent again.
//
// It has no goroutines, clocks or sockets, so package conn and the simulator drive the same code:
//
//	Submit, Cancel ──▶ ┌────────────┐ ──▶ Woken, Take   frames for nodes
//	Receive        ──▶ │ Dispatcher │ ──▶ Finished      calls with their answers
//	LinkDown, Tick ──▶ └────────────┘ ──▶ NextTick      when it needs the time again
//
// A call waits in a queue of its shard's route. Only a few requests are in flight for each queue, and the next one
// carries whatever has gathered meanwhile, so batches form under load and a lone call never waits for a timer.
//
// Some calls are made of others: a read of many keys, a node's attempt at a transaction, the polls of a watch.
// Their steps go on within the dispatcher's events, so a driver sees only the whole.
//
// A node answers every request for as long as its stream lasts. So a request is sent again only when it was refused,
// when its stream broke, or when the shard turns out to be led elsewhere. Silence only makes the dispatcher ask who leads.
package router
