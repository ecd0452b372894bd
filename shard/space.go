package shard

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/wire"
)

// refuseForSpace is for a write that is not on record. The refusal is recorded like any result, so it is definite:
// a sending that was held up cannot be applied after it.
func (m *Machine) refuseForSpace(write *wire.Write) result {
	refused := result{outcome: api.Outcome_NO_SPACE}
	if write.Attempt != nil {
		m.unlock(write.Attempt.Id, isClaim)
	}
	if write.Kind != wire.Write_DECIDE {
		return refused
	}
	origin, whole, earlier, precluded := m.openOrigin(write.Attempt)
	if precluded {
		return earlier
	}
	origin.remember(0, whole, refused)
	return refused
}
