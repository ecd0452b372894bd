package sim

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// These put things into words for traces and failures. A position in a log is written index@term.

func describeStatus(s raft.Status) string {
	return fmt.Sprintf("%v term=%d leader=%v log=(%d, %d@%d] synced=%d commit=%d applied=%d",
		s.Role, s.Term, meta.ReplicaID(s.Leader), s.Cut.Index, s.Last.Index, s.Last.Term, s.Synced, s.Commit, s.Applied)
}

func describeDescriptor(d meta.Descriptor) string {
	text := fmt.Sprintf("shard %d %v generation=%d voters=%v", d.ID, d.Range, d.Generation, d.Voters)
	if d.Moving() || d.Leaving != 0 {
		text += fmt.Sprintf(" outgoing=%v learners=%v leaving=%v", d.Outgoing, d.Learners, d.Leaving)
	}
	if d.Absorbing != nil {
		text += fmt.Sprintf(" absorbing=%+v", *d.Absorbing)
	}
	if d.Frozen != nil {
		text += fmt.Sprintf(" frozen=%+v", *d.Frozen)
	}
	if d.Pinned {
		text += " pinned"
	}
	return text
}

func describeCluster(c *cluster) string {
	var text strings.Builder
	for view := range c.views() {
		fmt.Fprintf(&text, "  %v of shard %d: %s quiesced=%v; %s\n",
			view.Address.Replica, view.Address.Shard, describeStatus(view.Raft), view.Quiesced, describeDescriptor(view.Descriptor))
	}
	return text.String()
}

func describeFrame(frame *wire.Frame) string {
	var parts []string
	for _, wired := range frame.Raft {
		parts = append(parts, fmt.Sprintf("shard %d %s", wired.Shard, describeMessage(wired.Message())))
	}
	for _, removal := range frame.Proofs {
		parts = append(parts, "removal "+describeDescriptor(meta.DescriptorFrom(removal)))
	}
	for _, part := range frame.SnapshotParts {
		text := fmt.Sprintf("snapshot %d part %d last=%v", part.Transfer, part.Number, part.Last)
		if state := part.Offer.GetState(); state != nil {
			text += fmt.Sprintf(" at %d@%d of %s", state.AppliedIndex, state.AppliedTerm, describeDescriptor(meta.DescriptorFrom(state.Shard)))
		}
		parts = append(parts, text)
	}
	rest := proto.CloneOf(frame)
	rest.From = 0
	rest.Incarnation = 0
	rest.Clock = 0
	rest.Raft = nil
	rest.Proofs = nil
	rest.SnapshotParts = nil
	if rest.SizeVT() > 0 {
		parts = append(parts, describeProto(rest))
	}
	return strings.Join(parts, "; ")
}

func describeMessage(m raft.Message) string {
	text := fmt.Sprintf("%v>%v %v term=%d at=%d@%d", meta.ReplicaID(m.From), meta.ReplicaID(m.To), m.Kind, m.Term, m.Index, m.LogTerm)
	if m.Kind == raft.Append {
		text += fmt.Sprintf(" entries=%d commit=%d", len(m.Entries), m.Commit)
	}
	if m.Rejected {
		text += fmt.Sprintf(" rejected hint=%d", m.Hint)
	}
	if m.Quiet {
		text += " quiesce"
	}
	return text
}

func describeReplies(frame *api.ReplyFrame) string {
	var parts []string
	for _, reply := range frame.Replies {
		rest := proto.CloneOf(reply)
		rest.Routes = nil
		words := []string{describeProto(rest)}
		for _, route := range reply.Routes {
			words = append(words, fmt.Sprintf("(%s leader=n%d term=%d)", describeDescriptor(meta.DescriptorFrom(route.Shard)), route.Leader, route.Term))
		}
		parts = append(parts, strings.Join(words, " "))
	}
	return fmt.Sprintf("clock=%d %s", frame.Clock, strings.Join(parts, "; "))
}

// describeProto drops the padding of values, and the spaces that the text format varies from build to build.
func describeProto(message proto.Message) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(fmt.Sprint(message), "....", "")), " ")
}
