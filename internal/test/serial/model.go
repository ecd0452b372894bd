package serial

import (
	"cmp"
	"slices"
	"sort"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// model is the keys at every revision that has been replayed.
type model struct {
	// keys is all that were ever changed, in order, and versions has those of each in order of revision.
	keys     []string
	versions map[string][]Row
	// events is all the versions, by revision and then in the order of their operations.
	events []Row
}

func (m *model) apply(changes []Row) {
	for _, row := range changes {
		if i, known := slices.BinarySearch(m.keys, row.Key); !known {
			m.keys = slices.Insert(m.keys, i, row.Key)
		}
		m.versions[row.Key] = append(m.versions[row.Key], row)
	}
	m.events = append(m.events, changes...)
}

func (m *model) asOf(key string, revision meta.Revision) Row {
	versions := m.versions[key]
	if above := sort.Search(len(versions), func(i int) bool { return versions[i].Revision > revision }); above > 0 {
		return versions[above-1]
	}
	return Row{Key: key}
}

// rows lists the keys of a range that are present at a revision, once some changes are laid over it.
func (m *model) rows(keys meta.Range, revision meta.Revision, changes []Row) (rows []Row) {
	for _, key := range m.keys {
		if keys.Contains(key) && !slices.ContainsFunc(changes, func(changed Row) bool { return changed.Key == key }) {
			rows = append(rows, m.asOf(key, revision))
		}
	}
	rows = slices.DeleteFunc(append(rows, changes...), func(row Row) bool { return !row.present() || !keys.Contains(row.Key) })
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Compare(a.Key, b.Key) })
	return rows
}

// leased lists the keys that a lease has at a revision.
func (m *model) leased(id meta.LeaseID, revision meta.Revision) []Row {
	return slices.DeleteFunc(m.rows(meta.Range{}, revision, nil), func(row Row) bool { return row.Lease != id })
}

// run gives what a transaction does to the keys as they are at a revision, and what it is then told apart from its header.
func (m *model) run(t Txn, before meta.Revision) (changes []Row, answer Answer) {
	branch := t.Then
	if slices.ContainsFunc(t.If, func(c Compare) bool { return !c.holds(m.asOf(c.Key, before)) }) {
		branch, answer.Failed = t.Else, true
	}
	for _, op := range branch {
		switch op.Kind {
		case Put:
			row := Row{Key: op.Keys.Start, Value: op.Value, Revision: before + 1}
			row.Created, row.Puts, row.Lease = row.Revision, 1, op.Lease
			if old := m.asOf(row.Key, before); old.present() {
				row.Created, row.Puts = old.Created, old.Puts+1
			}
			changes = append(changes, row)
		case Delete:
			rows := m.rows(op.Keys, before, changes)
			changes = append(changes, deletionsOf(rows, before+1)...)
			if !answer.Failed {
				answer.Deleted += int64(len(rows))
			}
		case Read:
			rows := m.rows(op.Keys, before, changes)
			count := int64(len(rows))
			answer.Pages = append(answer.Pages, Page{Rows: rows[:min(cmp.Or(op.Limit, count), count)], Count: &count})
		}
	}
	return changes, answer
}

func deletionsOf(rows []Row, revision meta.Revision) (deletions []Row) {
	for _, row := range rows {
		deletions = append(deletions, Row{Key: row.Key, Revision: revision})
	}
	return deletions
}

func (c Compare) holds(row Row) bool {
	order := cmp.Compare(row.Number(c.Field), c.Number)
	if c.Field == Value {
		if !row.present() {
			return false
		}
		order = cmp.Compare(row.Value, c.Value)
	}
	return [...]bool{api.Condition_EQUAL: order == 0, api.Condition_NOT_EQUAL: order != 0, api.Condition_LESS: order < 0, api.Condition_GREATER: order > 0}[c.Is]
}
