// Package client is the Go client of shardd, a sharded and replicated key-value store.
//
//	c, err := client.Dial(ctx, client.Config{Endpoints: []string{"127.0.0.1:7400"}})
//	if err != nil {
//		return err
//	}
//	defer c.Close()
//
//	revision, err := c.Put(ctx, "greeting", []byte("hello"))
//
// Make one [Client] and share it. It finds each key's shard and leader, and batches the calls of all its goroutines,
// so concurrency is the way to throughput. A lone call is sent at once.
//
// # Keys, values and revisions
//
// A key is any 1 to 4,096 bytes, and keys sort bytewise. A value is any bytes up to 4 MiB. Every write gets a revision,
// a number close to the time in microseconds. It is larger than that of every earlier write to the key, and than every
// revision that the client has seen.
//
// # Consistency
//
// A call on one key is linearizable. A scan, a [Client.GetMany] and a transaction each read one snapshot, which holds
// every write acknowledged before they began. An acknowledged write is on the disks of a majority of its shard's replicas.
//
// # Transactions
//
// [Client.Update] runs a function as one serializable transaction over any shards, and runs it again after a conflict.
// [Client.View] does so for reads alone. [Client.Commit] needs no reading first: it tests conditions and runs one of two
// lists of operations. A transaction may have 100,000 reads and writes, with 16 MiB of keys and values.
//
// # History and watches
//
// Unless the cluster's settings are changed, replaced versions stay readable for five minutes, and for a day while there is
// room. [At] reads them, [Admin.Rewind] puts them back, and [Client.Watch] yields every change after a revision. To keep a
// copy of a range, take a [Client.Snapshot], scan it, and watch after its revision.
//
// # Expiry and locks
//
// A key that is put with a [TTL] is deleted once that has passed, and never sooner. [Client.Renew] puts that off, and
// [Client.Lock] keeps renewing a key for as long as its holder lives.
//
// # Failures
//
// A call rides out elections, splits, moves, restarts and overload until its context ends, so give it a deadline, and do
// not retry it in a loop of your own. However often the client resends a write, it takes effect at most once.
//
// Test errors with [errors.Is]. A write that failed was not applied and never will be, unless its error is
// [ErrUnknownOutcome]. If the context ended the call, the error also wraps the context's.
package client
