// Package filesystem keeps a file system's tree of names in shardd.
//
// An entry's key is its parent's id and its name. So a directory is one range of keys, in order of name, and renaming
// one changes two keys however much lies below it.
//
//	fs/root/home     {"ID":"7QX…","Dir":true}
//	fs/7QX…/notes    {"ID":"K2M…"}
//
// Paths are as in [io/fs]: "home/notes", and "." for the root.
package filesystem

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/shardd/shardd/client"
)

// ErrNotEmpty is why a directory cannot be removed.
var ErrNotEmpty = errors.New("directory not empty")

// Entry is a file or a directory. Its ID stays the same through renames, so it can name the contents in a blob store.
type Entry struct {
	Name string `json:"-"`
	ID   string
	Dir  bool `json:",omitempty"`
}

var root = Entry{Name: ".", ID: "root", Dir: true}

// key returns the key of a name in this directory.
func (e Entry) key(name string) string { return "fs/" + e.ID + "/" + name }

// Tree may be changed by any number of processes at once. Each method is one transaction, which fails or runs again
// if anything that it looked up has changed. So nothing is created in a directory that is being removed.
type Tree struct{ DB *client.Client }

// Create makes a file or a directory.
func (t Tree) Create(ctx context.Context, name string, dir bool) error {
	value, err := json.Marshal(Entry{ID: rand.Text(), Dir: dir})
	if err != nil {
		return err
	}
	_, err = t.DB.Update(ctx, func(tx *client.Tx) error { return link(ctx, tx, name, value) })
	return err
}

// Rename moves a file or a whole directory to a name that is free. No reader sees both names, or neither.
func (t Tree) Rename(ctx context.Context, from, to string) error {
	if strings.HasPrefix(to, from+"/") {
		return fmt.Errorf("%s cannot move into itself: %w", from, fs.ErrInvalid)
	}
	_, err := t.DB.Update(ctx, func(tx *client.Tx) error {
		row, _, err := find(ctx, tx, from)
		if err != nil {
			return err
		}
		tx.Delete(row.Key)
		return link(ctx, tx, to, row.Value)
	})
	return err
}

// Remove deletes a file or an empty directory.
func (t Tree) Remove(ctx context.Context, name string) error {
	_, err := t.DB.Update(ctx, func(tx *client.Tx) error {
		row, entry, err := find(ctx, tx, name)
		if err != nil {
			return err
		}
		for _, err := range tx.Scan(ctx, client.Prefix(entry.key("")), client.Limit(1)) {
			if err != nil {
				return err
			}
			return fmt.Errorf("%s: %w", name, ErrNotEmpty)
		}
		tx.Delete(row.Key)
		return nil
	})
	return err
}

// List returns up to limit entries of a directory, in order. For the first page after is empty, and for each further
// one it is the last name of the page before.
func (t Tree) List(ctx context.Context, name, after string, limit int) (page []Entry, err error) {
	_, err = t.DB.View(ctx, func(tx *client.Tx) error {
		page = nil // The function may run again.
		dir, err := findDir(ctx, tx, name)
		if err != nil {
			return err
		}
		for row, err := range tx.Scan(ctx, client.Prefix(dir.key("")), client.After(dir.key(after)), client.Limit(limit)) {
			if err != nil {
				return err
			}
			entry, err := decode(row)
			if err != nil {
				return err
			}
			page = append(page, entry)
		}
		return nil
	})
	return page, err
}

func link(ctx context.Context, tx *client.Tx, name string, value []byte) error {
	row, err := slot(ctx, tx, name)
	if err != nil {
		return err
	}
	if row.Revision != 0 {
		return fmt.Errorf("%s: %w", name, fs.ErrExist)
	}
	tx.Put(row.Key, value)
	return nil
}

// slot reads the key where a name belongs. Its Revision is 0 if the name is free.
func slot(ctx context.Context, tx *client.Tx, name string) (client.KV, error) {
	if !fs.ValidPath(name) || name == root.Name {
		return client.KV{}, fmt.Errorf("%q: %w", name, fs.ErrInvalid)
	}
	parent, err := findDir(ctx, tx, path.Dir(name))
	if err != nil {
		return client.KV{}, err
	}
	key := parent.key(path.Base(name))
	row, err := tx.Get(ctx, key)
	if errors.Is(err, client.ErrNotFound) {
		return client.KV{Key: key}, nil
	}
	return row, err
}

func find(ctx context.Context, tx *client.Tx, name string) (client.KV, Entry, error) {
	row, err := slot(ctx, tx, name)
	if err != nil {
		return row, Entry{}, err
	}
	if row.Revision == 0 {
		return row, Entry{}, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	}
	entry, err := decode(row)
	return row, entry, err
}

func findDir(ctx context.Context, tx *client.Tx, name string) (Entry, error) {
	if name == root.Name {
		return root, nil
	}
	_, entry, err := find(ctx, tx, name)
	if err == nil && !entry.Dir {
		err = fmt.Errorf("%s is no directory: %w", name, fs.ErrInvalid)
	}
	return entry, err
}

func decode(row client.KV) (Entry, error) {
	entry := Entry{Name: path.Base(row.Key)}
	err := json.Unmarshal(row.Value, &entry)
	return entry, err
}
