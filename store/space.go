package store

// Space is a reading of an engine's disk, in bytes. The zero value is a disk that cannot say, and is never full.
type Space struct {
	Free, Capacity int64
	// Reserve is what the engine needs free to go on working, and Borrowed the part of that which it uses just now.
	Reserve, Borrowed int64
	// Stored is the size of the engine's tables, and Ballast what it would give up before it let a write wait.
	Stored, Ballast int64
}

// Spare is the free space that does not come and go with compactions. A disk with less than its reserve is full.
func (s Space) Spare() int64 { return s.Free + s.Borrowed }

// Ample is the spare space with which a disk that was full no longer is. The margin keeps it from going to and fro.
func (s Space) Ample() int64 { return s.Reserve + s.Reserve/4 }
