// Package certs provides mutual TLS from a directory of three files.
//
// A certificate's common name is its holder. Nodes are known by the name "node" and not by their host names, so one
// certificate serves them all, on any address. Whoever is refused is told why, in words that say what to do.
//
//   - create.go and authority.go make an authority and its holders' directories.
//   - dir.go rereads a directory, and files.go parses it.
//   - dial.go and serve.go make the handshakes, and verify.go checks the other end's certificate.
//   - bars.go shuts out barred certificates, on open connections too.
package certs

import (
	"cmp"
	"sync"
	"time"
)

// staleAfter is how long the files go unread for anything but a handshake.
const staleAfter = time.Second

// Dir is a directory with ca.crt, tls.crt and tls.key, which are read again at each handshake. While the files are not a
// usable set, as when they are half replaced, the last usable set stays in use. A nil Dir means no TLS.
type Dir struct {
	path string
	// serves says that the certificate must be a node's.
	serves bool
	log    *warnings
	// bars is nil for a client, which knows of none.
	bars Bars

	mu sync.Mutex
	// ring is the last usable set of files, and readAt is when the last reading of the directory began.
	ring   *keyring
	readAt time.Time
}

// Open reads a client's directory. Whether the certificate will do is for the nodes to say. An empty path gives nil.
func Open(path string) (*Dir, error) {
	if path == "" {
		return nil, nil
	}
	files, err := readFiles(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{path: path}
	d.ring, err = files.parse(path)
	return d, err
}

// OpenNode is Open for a node, whose certificate must be one that other nodes will accept.
func OpenNode(path string, log Logger) (*Dir, error) {
	d, err := Open(path)
	if d == nil || err != nil {
		return nil, err
	}
	d.serves = true
	d.log = &warnings{logger: log, logged: map[string]bool{}}
	return d, d.checkOwn(d.ring)
}

// Expiry is when the certificate in use ends, or when one that signed it does if that is sooner.
func (d *Dir) Expiry() time.Time { return d.keyring(staleAfter).expiry }

// keyring gives the files as they were at most age ago.
func (d *Dir) keyring(age time.Duration) *keyring { return d.keyringSince(time.Now().Add(-age)) }

// keyringSince gives the files as they were after some time. So all the handshakes that wait for the mutex share one reading.
func (d *Dir) keyringSince(since time.Time) *keyring {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.readAt.After(since) {
		d.readAt = time.Now()
		if err := d.reread(); err != nil {
			d.log.warn("keeping the certificates in use, since the new files are not usable", err)
		}
	}
	return d.ring
}

// reread replaces the keyring if the files have changed and are usable. The caller holds mu.
func (d *Dir) reread() error {
	files, err := readFiles(d.path)
	if err != nil || files == d.ring.files {
		return err
	}
	ring, err := files.parse(d.path)
	if err == nil {
		err = d.checkOwn(ring)
	}
	if err != nil {
		return err
	}
	d.ring = ring
	if d.serves {
		d.log.logger.Infow("using new certificates", "certs", d.path, "expires", ring.expiry)
	}
	return nil
}

// checkOwn checks the holder's own certificate: a client's for its dates, and a node's as other nodes will check it.
func (d *Dir) checkOwn(ring *keyring) error {
	whose := "the certificate in " + d.path
	if !d.serves {
		return checkDates(whose, ring.own.Leaf)
	}
	_, asClient := ring.verifyCaller(whose, ring.chain)
	return cmp.Or(ring.verifyNode(whose, ring.chain), asClient)
}

// Within one period each cause is logged once, and only so many causes, since strangers choose their words.
const (
	warningPeriod = 5 * time.Minute
	maxWarnings   = 16
)

// Logger is what a node's directory needs of a zap.SugaredLogger. Naming that type would link zap into every client.
type Logger interface {
	Infow(message string, keysAndValues ...any)
	Warnw(message string, keysAndValues ...any)
}

// warnings logs the faults that recur at every dial, at a bounded rate. A client's is nil, and logs nothing.
type warnings struct {
	logger Logger

	mu     sync.Mutex
	since  time.Time
	logged map[string]bool
}

// warn logs a cause, unless that cause or too many others have been logged in this period.
func (w *warnings) warn(message string, cause error, keysAndValues ...any) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.since) > warningPeriod {
		w.since = time.Now()
		clear(w.logged)
	}
	if key := cause.Error(); !w.logged[key] && len(w.logged) < maxWarnings {
		w.logged[key] = true
		w.logger.Warnw(message, append(keysAndValues, "error", cause)...)
	}
}
