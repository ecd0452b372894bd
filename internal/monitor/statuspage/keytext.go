package statuspage

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/survey"
)

const (
	// maxTextBytes is how much of a key is shown, and maxLabelBytes how much in a row of a list.
	maxTextBytes  = 160
	maxLabelBytes = 32
	// A label keeps these many bytes before and after each place where its key parts from another.
	contextBefore, contextAfter = 6, 12

	quotingAdvice = `That is not a key in quotes. Write one such as "a\xff", with \" for a quote and \\ for a backslash.`
)

// text shows bytes as shardctl does, cut short if they are many. No bytes give an empty string.
func text[Bytes string | []byte](bytes Bytes) string {
	switch key := string(bytes); {
	case key == "":
		return ""
	case len(key) <= maxTextBytes:
		return meta.Legible(key)
	default:
		return meta.Legible(key[:runeStart(key, maxTextBytes)]) + "…"
	}
}

// parseKey reads a key as text shows it. Input that begins with a quote must be a whole quoted key, since to search for
// the very characters that were typed would find another key.
func parseKey(typed string) (key string, ok bool) {
	quoted := strings.TrimSpace(typed)
	if !strings.HasPrefix(quoted, `"`) {
		return typed, true
	}
	key, err := strconv.Unquote(quoted)
	return key, err == nil && key != ""
}

// distinguish abridges a long key to its beginning, and the places where it parts from each of some others.
func distinguish(key string, others []string) string {
	if len(key) <= maxLabelBytes {
		return text(key)
	}
	places := []int{0}
	for _, other := range others {
		if other != key {
			places = append(places, sharedBytes(key, other))
		}
	}
	slices.Sort(places)
	label, shown := "", 0
	for _, place := range places {
		if from := runeStart(key, place-contextBefore); from > shown {
			label += "…"
			shown = from
		}
		to := max(shown, runeStart(key, place+contextAfter))
		label += key[shown:to]
		shown = to
	}
	if shown < len(key) {
		label += "…"
	}
	return meta.Legible(label)
}

// sharedBytes is the length of the common prefix of two keys.
func sharedBytes(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// runeStart brings an offset within a key, and moves it back so as not to cut a character.
func runeStart(key string, at int) int {
	if at >= len(key) {
		return len(key)
	}
	cut := max(at, 0)
	for cut > max(at-utf8.UTFMax, 0) && !utf8.RuneStart(key[cut]) {
		cut--
	}
	return cut
}

// hiddenKey stands for every boundary on the page of a viewer who may see no keys.
var hiddenKey = []byte("(hidden)")

// withoutKeys copies a chart without its keys. It lists what it keeps of a shard, so a field that is added later stays
// out.
func withoutKeys(chart survey.Chart) survey.Chart {
	segments := make([]survey.Segment, len(chart.Segments))
	for i, segment := range chart.Segments {
		segment.Start, segment.End = hide(segment.Start), hide(segment.End)
		if shard := segment.Shard; shard != nil {
			d := shard.Route.Shard
			keyless := &api.Descriptor{Id: d.Id, Voters: d.Voters, Outgoing: d.Outgoing,
				Learners: d.Learners, Leaving: d.Leaving, Absorbing: d.Absorbing}
			segment.Shard = &api.ShardStatus{Route: &api.Route{Shard: keyless, Leader: shard.Route.Leader}, Bytes: shard.Bytes, Load: shard.Load}
		}
		segments[i] = segment
	}
	chart.Segments = segments
	return chart
}

// hide replaces a boundary, unless it is an end of the key space.
func hide(boundary []byte) []byte {
	if len(boundary) == 0 {
		return nil
	}
	return hiddenKey
}
