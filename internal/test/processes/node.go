package processes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path/filepath"

	"github.com/shardd/shardd/client"
)

// logSuffix makes the name of a node's log from that of its directory.
const logSuffix = ".log"

// Node is one shardd process, which can be killed and started again.
type Node struct {
	*Process
	// ID is known once the cluster has been healthy with the node.
	ID client.NodeID
	Place
	Data    string
	program string
	flags   []string
}

// Place is a node's ports. A node that is given another's starts there next.
type Place struct {
	Address, HTTP string
	listen        string
}

// Start runs the node, on the data that it has. Any earlier process must have ended.
func (n *Node) Start() error {
	args := append([]string{"start", "--data", n.Data, "--listen", n.listen, "--advertise", n.Address, "--http", n.HTTP}, n.flags...)
	process, err := StartProcess(n.Data+logSuffix, n.program, args...)
	if err == nil {
		n.Process = process
	}
	return err
}

// AwaitReady waits until the node's /readyz answers 200.
func (n *Node) AwaitReady(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.HTTP+"/readyz", nil)
	if err != nil {
		return err
	}
	return Await(ctx, func() error {
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		reason, err := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%v is not ready: %s", n.ID, reason)
		}
		return err
	})
}

// DiskBytes is the size of the files in the node's directory.
func (n *Node) DiskBytes() (total int64, err error) {
	err = filepath.Walk(n.Data, func(_ string, info fs.FileInfo, err error) error {
		switch {
		case err == nil:
			total += info.Size()
		case !errors.Is(err, fs.ErrNotExist): // A running node deletes files all the time.
			return err
		}
		return nil
	})
	return total, err
}
