package shard

import "github.com/shardd/shardd/api"

// refuseForSpace is for a write that is not on record. The refusal is recorded like any result, so it is definite:
// a sending that was held up cannot be applied after it.
func (m *Machine) refuseForSpace(write *api.Write) result {
	refused := result{outcome: api.Outcome_NO_SPACE}
	if write.Attempt != nil {
		m.unlock(write.Attempt.Id, isClaim)
	}
	if write.Kind != api.Write_DECIDE {
		return refused
	}
	origin, earlier, precluded := m.openOrigin(write.Attempt)
	if precluded {
		return earlier
	}
	origin.remember(0, write.Attempt.Origin.Writes[0], refused)
	return refused
}
