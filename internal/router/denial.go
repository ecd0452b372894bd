package router

import (
	"errors"

	"github.com/shardd/shardd/api"
)

// shutOut is a cause for cancelling that makes an ErrPermission.
type shutOut struct{ error }

// ShutOut ends every call and watch with ErrPermission, for a client whose connections the cluster refuses.
func (d *Dispatcher) ShutOut(cause error) {
	d.endWatches(ErrPermission, cause)
	d.CancelAll(shutOut{cause})
}

// denyLost fails the calls that wait for a route, when a node will give none. Those that began after the question may
// have a grant that it did not see.
func (d *Dispatcher) denyLost(reply *api.Reply) {
	for _, next := range []*Call{d.search.asked.first, d.search.unasked.first} {
		for next != nil {
			call := next
			if next = call.next; call.lostAfter < reply.Id {
				d.fail(call, ErrPermission, errors.New(reply.Refusal.Message))
			}
		}
	}
}
