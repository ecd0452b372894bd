package turn

import (
	"testing"

	"github.com/shardd/shardd/internal/meta"
)

func TestATurnHasOneFrameForEachPeerAndLaneUntilThatIsFull(t *testing.T) {
	out := NewOutbox(1, 7)
	if first := out.To(2); first != out.Frame(2, LogTraffic, meta.BatchBytes) || first == out.To(2) || first == out.Frame(2, BulkTraffic, 0) {
		t.Error("items went into the wrong frames")
	}
	if own := out.To(1); own != out.TakeOwn() || out.TakeOwn() != nil {
		t.Error("the node's frame for itself was not handed back once")
	}
	frames := out.Seal(nil, 42, 0).Frames
	if len(frames) != 3 || frames[0].Frame.Clock != 42 || frames[0].Frame.Incarnation != 7 {
		t.Errorf("the frames are %v", frames)
	}
	out.Reset()
	if frames := out.Seal(nil, 43, 0).Frames; len(frames) != 0 {
		t.Errorf("the next turn has %v", frames)
	}
}
