package chaos

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/shardd/shardd/internal/test/mocknet"
)

const useMockNames = `package main

import (
	"github.com/shardd/shardd/internal/test/mocknet"
)

func init() { mocknet.UseNameServer(%q) }
`

// WriteOverlay writes, into dir, a file for the -overlay flag of go build. That adds a file to shardd's package, which lies
// in source, to have it ask a mock name server. Otherwise that would take a mount over /etc/resolv.conf, and so privileges.
func WriteOverlay(dir, source string, names *mocknet.NameServer) (overlay string, err error) {
	added, overlay := filepath.Join(dir, "names.go"), filepath.Join(dir, "overlay.json")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(source, "mock_names.go"): added}})
	return overlay, errors.Join(err, os.WriteFile(added, fmt.Appendf(nil, useMockNames, names.Addr()), 0o600), os.WriteFile(overlay, replacements, 0o600))
}
