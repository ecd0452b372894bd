package sim

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
)

// answerChecker holds the requests that a node has been given and has not answered. It must answer each exactly once,
// even on a link that has broken.
type answerChecker map[requestID]*api.Request

type requestID struct {
	conn node.ConnID
	id   uint64
}

func (c answerChecker) asked(conn node.ConnID, frame *api.RequestFrame) {
	for _, request := range frame.Requests {
		c[requestID{conn, request.Id}] = request
	}
}

func (c answerChecker) answered(by meta.NodeID, out node.ClientFrame) {
	for _, reply := range out.Frame.Replies {
		id := requestID{out.Conn, reply.Id}
		if c[id] == nil {
			failf("%v answers request %d on link %d, which it has answered before or was never asked", by, id.id, id.conn)
		}
		delete(c, id)
	}
}
