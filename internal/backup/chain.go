package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// chain is a full backup and the increments that follow it, oldest first, all read and checked.
type chain struct {
	links  []*link
	inputs []*input
}

// link is one backup of a chain.
type link struct {
	*Manifest
	name string
	// index ascends. It has an entry for each block, which is a few words for up to a mebibyte of rows.
	index []indexed
}

// indexed is a block, with what a restore must know of it without reading it.
type indexed struct {
	block
	first, last string
	volume
}

// volume is how many bytes some rows take, and whether any of them is a key that does not expire, or one that does.
// A key with a lease counts as one that does.
type volume struct {
	bytes               int64
	permanent, expiring bool
}

// Verify reads a full backup and its increments whole, and checks each and their order. A backup that is damaged, partial,
// too new or out of place is ErrInvalid.
func Verify(ctx context.Context, sources []Source, report func(Progress)) ([]*Manifest, error) {
	c, err := readChain(ctx, sources, false, &tracker{report: report})
	if err != nil {
		return nil, err
	}
	defer c.close()
	return c.manifests(), nil
}

// readChain is Verify that returns the chain, which the caller closes. Unless keep is set, its rows cannot be read again.
func readChain(ctx context.Context, sources []Source, keep bool, t *tracker) (*chain, error) {
	t.enter(stageVerifying)
	c := &chain{}
	if err := c.read(ctx, sources, keep, t); err != nil {
		c.close()
		return nil, invalid(err)
	}
	return c, nil
}

func (c *chain) read(ctx context.Context, sources []Source, keep bool, t *tracker) error {
	if len(sources) == 0 {
		return errors.New("no backup is named")
	}
	// All are opened first, so that a mistyped name does not show only after hours of reading.
	for _, source := range sources {
		in, err := source.open(ctx)
		if err != nil {
			return err
		}
		c.inputs = append(c.inputs, in)
	}
	t.restart(c.expectedKeys())
	for _, in := range c.inputs {
		if keep {
			if err := in.spool(); err != nil {
				return err
			}
		}
		if err := c.add(ctx, in, t); err != nil {
			return err
		}
	}
	return nil
}

// expectedKeys is how many keys the inputs hold, or 0 if that is not known before they are read.
func (c *chain) expectedKeys() (total int64) {
	for _, in := range c.inputs {
		if in.dir == nil {
			return 0
		}
		keys, _ := in.dir.Totals()
		total += keys
	}
	return total
}

// add reads an input's backups, and makes a link of each.
func (c *chain) add(ctx context.Context, in *input, t *tracker) error {
	var index []indexed
	take := func(b block, rows meta.Rows) error {
		if ctx.Err() != nil {
			return errStopped(ctx)
		}
		index = append(index, describe(b, rows))
		t.count(rows)
		return nil
	}
	return in.read(take, func(m *Manifest) error {
		slices.SortFunc(index, func(a, b indexed) int { return strings.Compare(a.first, b.first) })
		next := &link{Manifest: m, name: in.name, index: index}
		index = nil
		if err := c.checkNext(next); err != nil {
			return err
		}
		c.links = append(c.links, next)
		return nil
	})
}

func describe(b block, rows meta.Rows) indexed {
	first, _ := rows.First()
	entry := indexed{block: b, first: string(first.Key), volume: volume{bytes: int64(len(rows))}}
	var last []byte
	for row := range rows.All() {
		last = row.Key
		entry.expiring = entry.expiring || row.Transient()
		entry.permanent = entry.permanent || !row.Transient()
	}
	entry.last = string(last)
	return entry
}

// checkNext refuses a backup that does not follow the chain so far.
func (c *chain) checkNext(next *link) error {
	if len(c.links) == 0 {
		if next.Previous != "" {
			return fmt.Errorf("%v is sound, but is an increment since backup %s; name the full backup first, and then each increment in order",
				next, next.Previous)
		}
		return nil
	}
	last := c.newest()
	switch {
	case next.Previous == last.ID:
		return nil
	case next.ID == last.ID:
		return fmt.Errorf("%v is named twice", next)
	case next.Previous == "":
		return fmt.Errorf("%v is a full backup, and only increments can follow %v", next, last)
	}
	cause := "name the increments between them too, in order"
	if next.Cluster != last.Cluster {
		cause = "they are from different clusters"
	} else if next.Since <= last.Revision {
		cause = "they are out of order, or from different chains"
	}
	return fmt.Errorf("%v is an increment since backup %s, and so does not follow %v; %s", next, next.Previous, last, cause)
}

func (l *link) String() string {
	return fmt.Sprintf("%s (backup %s, of %s)", l.name, l.ID, l.Taken.Format(time.RFC3339))
}

func (c *chain) newest() *link { return c.links[len(c.links)-1] }

func (c *chain) manifests() (all []*Manifest) {
	for _, l := range c.links {
		all = append(all, l.Manifest)
	}
	return all
}

func (c *chain) close() {
	for _, in := range c.inputs {
		in.close()
	}
}
