package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const (
	format       = 2
	manifestName = "manifest.json"
)

// Manifest describes a whole backup.
type Manifest struct {
	// ID is random.
	ID       string        `json:"id"`
	Taken    time.Time     `json:"taken"`
	Revision meta.Revision `json:"revision"`
	// Time is the cluster's time of day, by which the expiries were set. Format 1 has none.
	Time     meta.Time `json:"time,omitempty"`
	Settings []Setting `json:"settings"`
	Grants   []Grant   `json:"grants"`
	// Cluster is the id of the cluster that the backup is from. Format 1 has neither Cluster nor Barred.
	Cluster string        `json:"cluster"`
	Barred  []Certificate `json:"barred"`
	// Etcd says that the cluster is an etcd cluster, and Leases is then all that it had just after the revision.
	Etcd   bool    `json:"etcd,omitempty"`
	Leases []Lease `json:"leases,omitempty"`
	// An increment holds only the changes after the revision Since, which is that of the backup whose id is Previous.
	Previous string        `json:"previous,omitempty"`
	Since    meta.Revision `json:"since,omitempty"`
	// Files has the size of each data file. A stream has none.
	Files []int64 `json:"files"`
	// Parts ascend, and cover all keys.
	Parts []Part `json:"parts"`
}

// Setting is one of the cluster's settings, with its value as people write it.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Grant is one of the cluster's grants, with its right by name.
type Grant struct {
	User   string `json:"user"`
	Right  string `json:"right"`
	Prefix []byte `json:"prefix_base64"`
}

// Certificate is a barred certificate, with its fingerprint in hex.
type Certificate struct {
	Fingerprint string `json:"fingerprint"`
	User        string `json:"user"`
}

// Lease is one of an etcd cluster's leases.
type Lease struct {
	// ID is written as a string, since many readers of JSON round large numbers.
	ID      meta.LeaseID  `json:"id,string"`
	TTL     time.Duration `json:"ttl_ns"`
	Expires meta.Time     `json:"expires"`
}

// Part says where the rows from its Start to the next part's Start are stored. In a stream, File and Offset are 0.
type Part struct {
	Start []byte `json:"start_base64"`
	// Pinned says that an operator made the boundary at Start.
	Pinned bool  `json:"pinned,omitempty"`
	File   int   `json:"file"`
	Offset int64 `json:"offset"`
	Bytes  int64 `json:"bytes"`
	// Keys counts them all, Expiring those that expire, and Deleted an increment's deletions.
	Keys     int64 `json:"keys"`
	Expiring int64 `json:"expiring,omitempty"`
	Deleted  int64 `json:"deleted,omitempty"`
}

// count adds rows to a part's counts.
func (p *Part) count(rows meta.Rows) {
	for row := range rows.All() {
		p.Keys++
		if row.Expires != 0 {
			p.Expiring++
		} else if isDeletion(row) {
			p.Deleted++
		}
	}
}

// deletionTTL marks an increment's row for a deleted key. No other row has a time to live without an expiry.
const deletionTTL = time.Microsecond

func deletion(key []byte) meta.Row { return meta.Row{Key: key, TTL: deletionTTL} }

func isDeletion(row meta.Row) bool { return row.Expires == 0 && row.TTL == deletionTTL }

// Range returns the keys of a part.
func (m *Manifest) Range(part int) meta.Range {
	keys := meta.Range{Start: string(m.Parts[part].Start)}
	if part+1 < len(m.Parts) {
		keys.End = string(m.Parts[part+1].Start)
	}
	return keys
}

// Totals returns the number of keys and of bytes in all the parts.
func (m *Manifest) Totals() (keys, size int64) {
	for _, part := range m.Parts {
		keys += part.Keys
		size += part.Bytes
	}
	return keys, size
}

// seed is the initial value of a part's checksums. Each block's checksum continues from the last, so no block can pass
// the check in another place or in another backup.
func (m *Manifest) seed(part int) uint32 {
	return crc32.Checksum(fmt.Appendf(nil, "%s %d", m.ID, part), castagnoli)
}

func dataPath(dir string, file int) string { return filepath.Join(dir, fmt.Sprint("data-", file)) }

// envelope is the outer object of manifest.json. All later formats must keep it, so that any version can name the format.
type envelope struct {
	Format int `json:"shardd_backup_format"`
	// SHA256 is of Backup without its blank space.
	SHA256 string          `json:"sha256"`
	Backup json.RawMessage `json:"backup"`
}

func digest(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}

func (m *Manifest) encode() ([]byte, error) {
	body, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	encoded, err := json.MarshalIndent(envelope{Format: format, SHA256: digest(body), Backup: body}, "", " ")
	return append(encoded, '\n'), err
}

// readManifest reads and checks a directory's manifest.
func readManifest(dir string) (*Manifest, error) {
	path := filepath.Join(dir, manifestName)
	encoded, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, noManifest(dir)
	}
	if err != nil {
		return nil, err
	}
	m, err := decodeManifest(path, encoded)
	if err == nil && slices.ContainsFunc(m.Parts, func(p Part) bool { return p.File >= len(m.Files) }) {
		return nil, fmt.Errorf("%s is damaged: it names a file that it does not list", path)
	}
	return m, err
}

// decodeManifest checks and decodes a manifest. Its errors name the path.
func decodeManifest(path string, encoded []byte) (*Manifest, error) {
	var outer envelope
	var body bytes.Buffer
	if err := json.Unmarshal(encoded, &outer); err != nil {
		return nil, fmt.Errorf("%s is damaged or cut short: %w", path, err)
	}
	switch {
	case outer.Format > format:
		return nil, errNewer(path, outer.Format)
	case outer.Format < 1:
		return nil, fmt.Errorf("%s is damaged, or is not a shardd backup's: it names no format", path)
	case json.Compact(&body, outer.Backup) != nil || digest(body.Bytes()) != outer.SHA256:
		return nil, fmt.Errorf("%s is damaged: it does not match its checksum", path)
	}
	m := &Manifest{}
	if err := json.Unmarshal(outer.Backup, m); err != nil || !m.wellFormed() {
		return nil, fmt.Errorf("%s is damaged: it does not describe a backup", path)
	}
	return m, nil
}

func errNewer(name string, found int) error {
	return fmt.Errorf("%s is in format %d, and this version reads up to %d; use a newer one", name, found, format)
}

// noManifest explains why a directory has no manifest.
func noManifest(dir string) error {
	switch _, err := os.Stat(dir); {
	case err != nil:
		return fmt.Errorf("there is no directory %s, nor a file of that name", dir)
	case holdsData(dir):
		return fmt.Errorf("%s has no %s, so the backup was interrupted, is still running, or was copied in part", dir, manifestName)
	}
	return fmt.Errorf("%s holds no backup: it has no %s", dir, manifestName)
}

func holdsData(dir string) bool {
	_, err := os.Lstat(dataPath(dir, 0))
	return err == nil
}

// wellFormed reports whether the parts ascend from the empty key, whether the leases could be granted, and whether an
// increment says what it follows.
func (m *Manifest) wellFormed() bool {
	for i, p := range m.Parts {
		follows := i == 0 && len(p.Start) == 0 || i > 0 && bytes.Compare(m.Parts[i-1].Start, p.Start) < 0
		if !follows || len(p.Start) > meta.MaxKeyBytes || p.File < 0 || p.Offset < 0 || p.Bytes < 0 {
			return false
		}
	}
	for _, l := range m.Leases {
		if l.ID == 0 || l.TTL < time.Microsecond || l.TTL > meta.MaxLeaseTTL || l.Expires <= 0 {
			return false
		}
	}
	return m.ID != "" && m.Revision > 0 && len(m.Parts) > 0 && (m.Previous == "") == (m.Since == 0)
}
