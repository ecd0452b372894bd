// Package profiles serves Go's profiles at the paths, and with the parameters, that `go tool pprof` knows.
//
// It stands in for net/http/pprof, whose mere import puts unguarded profiles on http.DefaultServeMux. That mux belongs to
// the program that embeds a node, and a profile can show keys.
package profiles

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"time"

	"github.com/shardd/shardd/internal/flow"
)

// Path is where Handler expects to be served.
const Path = "/debug/pprof/"

const maxRecording = time.Hour

// Handler serves the list of profiles, and each of them.
func Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+Path+"{$}", serveList)
	mux.Handle("GET "+Path+"profile", recording{start: pprof.StartCPUProfile, stop: pprof.StopCPUProfile, defaultSeconds: "30"})
	mux.Handle("GET "+Path+"trace", recording{start: trace.Start, stop: trace.Stop, defaultSeconds: "1"})
	mux.HandleFunc("GET "+Path+"{name}", serveSnapshot)
	return mux
}

func serveList(w http.ResponseWriter, _ *http.Request) {
	setType(w, "text/plain; charset=utf-8")
	fmt.Fprintf(w, "%sprofile?seconds=30\n%[1]strace?seconds=1\n", Path)
	for _, profile := range pprof.Profiles() {
		fmt.Fprintf(w, "%s%s\n", Path, profile.Name())
	}
}

// serveSnapshot writes a profile as it is now: as text with debug=1 or 2, and after a collection with gc=1.
func serveSnapshot(w http.ResponseWriter, r *http.Request) {
	profile := pprof.Lookup(r.PathValue("name"))
	debug, err := strconv.Atoi(cmp.Or(r.FormValue("debug"), "0"))
	switch {
	case profile == nil:
		http.Error(w, "there is no such profile; "+Path+" lists them", http.StatusNotFound)
		return
	case err != nil:
		http.Error(w, "debug must be 0, 1 or 2", http.StatusBadRequest)
		return
	case r.FormValue("seconds") != "":
		http.Error(w, "only profile and trace take seconds; fetch this one twice, and compare the two with pprof's -base", http.StatusBadRequest)
		return
	case debug > 0:
		setType(w, "text/plain; charset=utf-8")
	default:
		setType(w, "application/octet-stream")
	}
	if r.FormValue("gc") == "1" {
		runtime.GC()
	}
	_ = profile.WriteTo(w, debug) // It fails only for a viewer that has left.
}

// recording is a profile that is taken over some seconds. A process can take only one of each kind at a time.
type recording struct {
	start          func(io.Writer) error
	stop           func()
	defaultSeconds string
}

func (c recording) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	length, err := time.ParseDuration(cmp.Or(r.FormValue("seconds"), c.defaultSeconds) + "s")
	if err != nil || length <= 0 || length > maxRecording {
		http.Error(w, fmt.Sprintf("seconds must be a number above 0, and at most %v", maxRecording.Seconds()), http.StatusBadRequest)
		return
	}
	setType(w, "application/octet-stream")
	if err := c.start(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer c.stop()
	flow.Sleep(r.Context(), length)
}

func setType(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
}
