package backup

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/expect"
)

// after returns the manifest of a backup with one part: an increment since previous, or with nil a full one.
func after(previous *Manifest) *Manifest {
	m := &Manifest{ID: rand.Text(), Revision: 1, Parts: []Part{{}}}
	if previous != nil {
		m.Previous, m.Since, m.Revision = previous.ID, previous.Revision, previous.Revision+1
	}
	return m
}

func fill(t *testing.T, w sink, m *Manifest, blocks ...meta.Rows) {
	add := w.Part(m, 0, 0)
	for _, rows := range blocks {
		expect.NoError(t, add(rows))
	}
	expect.NoError(t, w.Commit(m))
}

func streamOf(t *testing.T, m *Manifest, blocks ...meta.Rows) []byte {
	var out bytes.Buffer
	fill(t, &streamWriter{out: &out}, m, blocks...)
	return out.Bytes()
}

func piped(streams ...[]byte) Source {
	return Source{Name: "the pipe", Stream: bytes.NewReader(slices.Concat(streams...))}
}

func saved(t *testing.T, stream []byte) Source {
	path := filepath.Join(t.TempDir(), "stream")
	expect.NoError(t, os.WriteFile(path, stream, fileMode))
	return Source{Name: path}
}

func verify(t *testing.T, sources ...Source) error {
	_, err := Verify(t.Context(), sources, func(Progress) {})
	return err
}

func TestEveryFlippedBitAndEveryCutOfAStreamIsFound(t *testing.T) {
	sound := streamOf(t, after(nil), row("p"), row("a"))
	expect.NoError(t, verify(t, piped(sound)))
	refuses := func(stream []byte, at int, words ...string) {
		err := verify(t, piped(stream))
		said := func(word string) bool { return strings.Contains(err.Error(), "the pipe "+word) }
		if !errors.Is(err, kv.ErrInvalid) || !slices.ContainsFunc(words, said) {
			t.Fatalf("at byte %d: %v; want one of %q", at, err, words)
		}
	}
	for at := range sound {
		flipped := bytes.Clone(sound)
		flipped[at] ^= 1 << (at % 8)
		refuses(flipped, at, "is damaged", "is cut short", "does not begin as a backup", "is in format")
		refuses(sound[:at], at, "is cut short", "is empty")
	}
	refuses(append(bytes.Clone(sound), 0), len(sound), "is damaged: the backup ends at byte")
	refuses(bytes.Replace(sound, []byte("format 2"), []byte("format 3"), 1), 0, "is in format 3")

	// A download that breaks off between two backups must not pass for the first alone.
	broken := io.MultiReader(bytes.NewReader(sound), iotest.ErrReader(io.ErrUnexpectedEOF))
	expect.ErrorSaying(t, verify(t, Source{Stream: broken}), "the stream is cut short")
}

func TestAStreamIsCompressed(t *testing.T) {
	rows := meta.Rows{}.Append(meta.Row{Key: []byte("k"), Value: bytes.Repeat([]byte("value"), 100_000)})
	if size := len(streamOf(t, after(nil), rows)); size > len(rows)/100 {
		t.Errorf("%d bytes of rows take %d", len(rows), size)
	}
}

func TestOnlyAWholeChainInOrderPasses(t *testing.T) {
	m0 := after(nil)
	m1 := after(m0)
	full, first, second := streamOf(t, m0), streamOf(t, m1), streamOf(t, after(m1))
	expect.NoError(t, verify(t, piped(full), saved(t, first), piped(second)))
	expect.NoError(t, verify(t, piped(full, first, second)))
	for words, streams := range map[string][][]byte{
		"name the full backup first":       {first, second},
		"name the increments between them": {full, second},
		"is named twice":                   {full, first, first},
		"out of order":                     {full, first, second, first},
		"from different chains":            {streamOf(t, after(nil)), first},
		"only increments can follow":       {full, first, full},
		"is cut short":                     {full, first, second[:len(second)-1]},
	} {
		expect.ErrorSaying(t, verify(t, piped(streams...)), words)
	}
}

func TestAnIncrementFollowsOnlyAFinishedBackup(t *testing.T) {
	m0 := after(nil)
	m1 := after(m0)
	both := slices.Concat(streamOf(t, m0, row("a")), streamOf(t, m1, row("b")))
	for _, source := range []Source{piped(both), saved(t, both)} {
		m, err := source.manifest(t.Context())
		expect.NoError(t, err)
		expect.Equal(t, "the last backup", m.ID, m1.ID)
	}
	for _, source := range []Source{piped(both[:len(both)-1]), saved(t, both[:len(both)-1])} {
		_, err := source.manifest(t.Context())
		expect.ErrorSaying(t, err, "is cut short")
	}
}

func TestAPipeThatBlocksEndsWithTheContext(t *testing.T) {
	silent, _ := io.Pipe()
	defer silent.Close()
	ctx, cancel := context.WithCancel(t.Context())
	blocked := readerFunc(func(buffer []byte) (int, error) {
		cancel()
		return silent.Read(buffer)
	})
	_, err := Verify(ctx, []Source{{Stream: blocked}}, func(Progress) {})
	expect.Equal(t, fmt.Sprint(err), errors.Is(err, kv.ErrUnavailable) && !errors.Is(err, kv.ErrInvalid), true)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buffer []byte) (int, error) { return f(buffer) }

func TestAFileThatChangesAfterItsCheckIsNotRestored(t *testing.T) {
	source := saved(t, streamOf(t, after(nil), row("a")))
	c, err := readChain(t.Context(), []Source{source}, true, &tracker{report: func(Progress) {}})
	expect.NoError(t, err)
	defer c.close()
	expect.NoError(t, os.WriteFile(source.Name, streamOf(t, after(nil), row("b")), fileMode))
	_, err = merged(c, meta.Range{})
	expect.ErrorSaying(t, err, "does not match its checksum")
}

func merged(c *chain, keys meta.Range) (rows []string, err error) {
	for row, err := range c.rows(keys, func() error { return nil }) {
		if err != nil {
			return nil, err
		}
		rows = append(rows, fmt.Sprintf("%s=%s", row.Key, row.Value))
	}
	return rows, nil
}

// someChanges draws blocks of puts, and for an increment of deletions too, and applies them to a model.
func someChanges(random *mathrand.Rand, m *Manifest, model map[string]string) (blocks []meta.Rows) {
	blocks = []meta.Rows{nil}
	for key := byte('a'); key <= 'z'; key++ {
		last := &blocks[len(blocks)-1]
		switch draw := random.IntN(6); {
		case draw == 0 && m.Previous != "":
			*last = last.Append(deletion([]byte{key}))
			delete(model, string(key))
		case draw <= 2:
			model[string(key)] = strings.Repeat(fmt.Sprint(m.Revision), draw)
			*last = last.Append(meta.Row{Key: []byte{key}, Value: []byte(model[string(key)])})
		case draw == 3:
			blocks = append(blocks, nil)
		}
	}
	return blocks
}

func TestAChainReadsAsItsLastState(t *testing.T) {
	for seed := range uint64(30) {
		random := mathrand.New(mathrand.NewPCG(seed, 0))
		model := map[string]string{}
		var sources []Source
		var m *Manifest
		for range 1 + random.IntN(5) {
			m = after(m)
			blocks := someChanges(random, m, model)
			random.Shuffle(len(blocks), func(i, j int) { blocks[i], blocks[j] = blocks[j], blocks[i] })
			sources = append(sources, piped(streamOf(t, m, blocks...)))
		}
		c, err := readChain(t.Context(), sources, true, &tracker{report: func(Progress) {}})
		expect.NoError(t, err)
		bound := func() string { return string(rune('a' + random.IntN(26))) }
		for _, keys := range []meta.Range{{}, {Start: bound()}, {End: bound()}, meta.Only(bound()), {Start: bound(), End: bound()}} {
			var want []string
			for _, key := range slices.Sorted(maps.Keys(model)) {
				if keys.Contains(key) {
					want = append(want, key+"="+model[key])
				}
			}
			got, err := merged(c, keys)
			expect.NoError(t, err)
			expect.Equal(t, fmt.Sprintf("seed %d, %v", seed, keys), fmt.Sprint(got), fmt.Sprint(want))
		}
		c.close()
	}
}
