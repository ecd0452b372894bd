package sim

import (
	"maps"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// copyChecker holds every deletion of keys to the first promise: a committed write stays on the disks of a majority of
// its shard's voters, applied or in a log. It reads only the disks, the ledger and what the groups have committed.
type copyChecker struct {
	*observer
	machine func(meta.NodeID) *machine
}

// storedCopy is what a disk has of one replica.
type storedCopy struct {
	owner      store.Address
	descriptor meta.Descriptor
	revision   meta.Revision
	// log is its entries, as they are stored.
	log [][]byte
}

// storedCopies is a disk's replicas of users' keys.
type storedCopies []storedCopy

func copiesOn(engine store.Engine) (copies storedCopies) {
	for key, value := range stored(engine, store.Records()) {
		switch owner, tag, _ := parseRecordKey(key); {
		case owner.Shard == meta.SystemShard:
		case tag == stateTag:
			state := decode(value, &wire.ReplicaState{})
			copies = append(copies, storedCopy{owner: owner, descriptor: meta.DescriptorFrom(state.Shard), revision: meta.Revision(state.Revision)})
		case tag == logTag && len(copies) > 0 && copies[len(copies)-1].owner == owner:
			last := &copies[len(copies)-1]
			last.log = append(last.log, slices.Clone(value))
		}
	}
	return copies
}

// reaches reports whether the replica has a revision, either applied or in its log.
func (c storedCopy) reaches(revision meta.Revision) bool {
	return c.revision >= revision || slices.ContainsFunc(c.log, func(entry []byte) bool {
		command := decode(decode(entry, &wire.Entry{}).Data, &wire.Command{})
		next := meta.Revision(command.Revision)
		for _, batch := range command.Writes {
			for _, write := range batch.Writes {
				if !write.Unnumbered {
					next++
				}
			}
		}
		return next > revision
	})
}

func (copies storedCopies) cover(key string) bool {
	return slices.ContainsFunc(copies, func(c storedCopy) bool { return c.descriptor.Range.Contains(key) })
}

// hold reports whether the disk has a version. It also looks in the log of a left shard that has yet to absorb the key's
// shard.
func (copies storedCopies) hold(v version) bool {
	return slices.ContainsFunc(copies, func(c storedCopy) bool {
		absorbs := func(left storedCopy) bool {
			return c.descriptor.Frozen != nil && c.descriptor.Frozen.Left == left.owner.Shard && left.reaches(v.revision)
		}
		return c.descriptor.Range.Contains(v.key) && (c.reaches(v.revision) || slices.ContainsFunc(copies, absorbs))
	})
}

// dropped judges a commit that has changed the replicas on one disk from before to after.
func (c *copyChecker) dropped(before, after storedCopies) {
	disks := map[meta.NodeID]storedCopies{}
	for _, key := range slices.Sorted(maps.Keys(c.versions)) {
		if !before.cover(key) || after.cover(key) {
			continue
		}
		newest := c.versions[key][len(c.versions[key])-1]
		shard, voters := c.votersOf(key)
		var holders []meta.NodeID
		for _, voter := range voters {
			m := c.machine(voter.Node())
			if _, read := disks[m.id]; !read {
				disks[m.id] = copiesOn(m.disk)
			}
			// What damage has taken from a disk is no deletion's fault.
			if m.everDamaged || disks[m.id].hold(newest) {
				holders = append(holders, m.id)
			}
		}
		if len(holders) <= len(voters)/2 {
			failf("%v has dropped keys, and now only %v hold %v, of shard %d's voters %v", before[0].owner.Replica.Node(), holders, newest, shard, voters)
		}
	}
}

// votersOf returns a key's shard and its voters, by the last conf change that is committed, which no disk need have
// applied yet.
func (c *copyChecker) votersOf(key string) (meta.ShardID, []meta.ReplicaID) {
	var shard meta.Descriptor
	for _, d := range c.replicas.shapes {
		if d.ID != meta.SystemShard && d.Range.Contains(key) && d.Generation > shard.Generation {
			shard = d
		}
	}
	group := c.raft.group(shard.ID)
	for _, committed := range slices.Backward(group.committed) {
		if members := group.entries[committed.Position].Members; members != nil {
			return shard.ID, meta.Convert[meta.ReplicaID](members.Voters)
		}
	}
	return shard.ID, shard.Voters
}
