package processes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// CopyData copies the node's directory as it is at one moment, as a snapshot of its disk would. The node may be running.
func (n *Node) CopyData() (copied string, err error) {
	n.Freeze()
	defer n.Thaw()
	copied = n.Data + "-copy"
	for { // The signal takes a moment to stop every thread.
		before := listing(n.Data)
		err := errors.Join(os.RemoveAll(copied), os.RemoveAll(copied+logSuffix), os.CopyFS(copied, os.DirFS(n.Data)))
		if slices.Equal(before, listing(n.Data)) {
			return copied, err
		}
	}
}

func listing(dir string) (files []string) {
	_ = filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			files = append(files, fmt.Sprint(path, info.Size(), info.ModTime()))
		}
		return nil // A file that has gone shows as a difference.
	})
	return files
}

// StartOn runs the node at its own address on another directory. Any earlier process must have ended.
func (n *Node) StartOn(data string) (*Node, error) {
	other := *n
	other.Data = data
	return &other, other.Start()
}

// Wipe kills the node and starts it again with the same flags and an empty directory.
func (n *Node) Wipe() error {
	n.Kill()
	if err := os.RemoveAll(n.Data); err != nil {
		return err
	}
	return n.Start()
}

// AwaitRefusal waits for the node to exit as one does that runs on a copy, and kills it if it has not when ctx ends.
func (n *Node) AwaitRefusal(ctx context.Context) error {
	defer context.AfterFunc(ctx, n.Kill)()
	if code := n.Wait(); code != 2 || !strings.Contains(n.Log(), "is a copy") {
		return fmt.Errorf("the node on %s should be refused as a copy, and ended with %d:\n%s", n.Data, code, n.LogTail())
	}
	return nil
}
