// Package powerloss tests what killing a process cannot show, since the kernel keeps what it wrote: power cuts,
// failed writes and flipped bits.
//
// Each node is the real loop, core and store on Pebble, with production options and the least memory. Only its file
// system, its network and the core's limits are the test's. Pebble's goroutines race, so no seed replays a run.
package powerloss
