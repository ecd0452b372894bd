package server

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/space"
)

func (a *admin) Compact(_ *api.CompactRequest, stream api.Admin_CompactServer) error {
	if _, err := a.conn(); err != nil {
		return err
	}
	return space.CompactAll(stream.Context(), a.book.View().Members, a.pool, stream.Send)
}
