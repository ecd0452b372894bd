package batchapi

import (
	"slices"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/wire"
)

// A new kind fails here until somebody has decided who may send it.
func TestEveryKindOfWriteIsForClientsOrOnlyForNodes(t *testing.T) {
	forClients := []string{"PUT", "DELETE", "ADD", "RENEW", "TRANSACT", "HOLD", "LOAD", "SEAL"}
	for name, kind := range wire.Write_Kind_value {
		writes := &api.Writes{Writes: []*api.Write{{Kind: api.Write_Kind(kind)}}}
		if got := OnlyForNodes(&api.Request{Op: &api.Request_Writes{Writes: writes}}); got == slices.Contains(forClients, name) {
			t.Errorf("OnlyForNodes says %v of %s", got, name)
		}
	}
}
