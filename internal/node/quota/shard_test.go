package quota

import (
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/wire"
)

func TestAShardTakesOnlyWhatItsFullestDiskHasRoomFor(t *testing.T) {
	roomy, full := &Disk{perTick: 100}, &Disk{state: wire.DiskState_DISK_FULL}
	room := NewShard(nil).With(1, roomy).With(2, full).With(1, roomy)
	put, del := &api.Write{Value: []byte("v")}, &api.Write{Kind: api.Write_DELETE}
	if !room.RefusesAll(&api.Writes{Writes: []*api.Write{put}}) || room.Shortage() != Shortage(2, full.state) {
		t.Errorf("a put is taken, or refused with %q", room.Shortage())
	}
	if kept := room.Trim(&api.Writes{Writes: []*api.Write{put, del}}).Writes; !kept[0].NoSpace || kept[0].Value != nil || kept[1] != del {
		t.Errorf("the log gets %v", kept)
	}
	for _, exhausted := range []bool{false, true} {
		room.Spend(60)
		if room.Exhausted() != exhausted {
			t.Errorf("with %d of 100 bytes spent, exhausted is %v", roomy.spent, !exhausted)
		}
	}
}

func TestAFullDiskRefusesTheSystemShardOnlyNewLeases(t *testing.T) {
	room := NewShard(nil).With(1, &Disk{state: wire.DiskState_DISK_CRITICALLY_FULL, perTick: 1}).ForSystemShard()
	room.Spend(100)
	for _, kind := range []api.Write_Kind{api.Write_LEASE_GRANT, api.Write_PUT, api.Write_RENEW, api.Write_LEASE_CLOSE, api.Write_DELETE} {
		batch, want := &api.Writes{Writes: []*api.Write{{Kind: kind}}}, kind == api.Write_LEASE_GRANT
		if room.RefusesAll(batch) != want || room.Trim(batch).Writes[0].NoSpace != want || room.Exhausted() {
			t.Errorf("a %v is refused: want %v", kind, want)
		}
	}
}
