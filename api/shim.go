package api

// The kinds that only the log has. They are here until the front ends use shard.KindOf.
const (
	Write_EXPIRE Write_Kind = 6  //nolint:revive // Named as the generated constants are.
	Write_RETIME Write_Kind = 40 //nolint:revive // Named as the generated constants are.
)
