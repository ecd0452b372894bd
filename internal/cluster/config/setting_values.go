package config

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/shardd/shardd/internal/kv"
)

// value converts one field to and from text. Whatever print gives, parse takes back exactly.
type value struct {
	// accepted describes the texts that parse takes.
	accepted string
	// parse sets the field, or leaves it alone and returns false.
	parse func(text string) bool
	print func() string
}

func replicaCount(field *uint32) value {
	return value{
		accepted: "1, 3, 5 or 7",
		parse: func(text string) bool {
			count, _ := strconv.Atoi(text)
			return storeIfValid(field, uint32(count), kv.ValidReplicaCount(count))
		},
		print: func() string { return fmt.Sprint(*field) },
	}
}

func onOrOff(field *bool) value {
	return value{
		accepted: "on or off",
		parse:    func(text string) bool { return storeIfValid(field, text == "on", text == "on" || text == "off") },
		print: func() string {
			if *field {
				return "on"
			}
			return "off"
		},
	}
}

// size is a number of bytes within bounds.
func size(field *int64, least, most uint64) value {
	return value{
		accepted: fmt.Sprintf("a size from %s to %s", printBytes(int64(least)), printBytes(int64(most))),
		parse: func(text string) bool {
			bytes, err := humanize.ParseBytes(text)
			return storeIfValid(field, int64(bytes), err == nil && least <= bytes && bytes <= most)
		},
		print: func() string { return printBytes(*field) },
	}
}

// duration is a time within bounds, which is stored in milliseconds.
func duration[T uint32 | int64](field *T, least, most time.Duration) value {
	return value{
		accepted: fmt.Sprintf("a time from %s to %s, in ms, s, m or h",
			printMilliseconds(least.Milliseconds()), printMilliseconds(most.Milliseconds())),
		parse: func(text string) bool {
			d, err := time.ParseDuration(text)
			return storeIfValid(field, T(d.Milliseconds()), err == nil && least <= d && d <= most)
		},
		print: func() string { return printMilliseconds(int64(*field)) },
	}
}

func storeIfValid[T any](field *T, parsed T, valid bool) bool {
	if valid {
		*field = parsed
	}
	return valid
}

// printBytes prints a size in the largest unit that loses nothing.
func printBytes(bytes int64) string {
	for _, unit := range []struct {
		name  string
		bytes int64
	}{{"GiB", humanize.GiByte}, {"GB", humanize.GByte}, {"MiB", humanize.MiByte}, {"MB", humanize.MByte}, {"KiB", humanize.KiByte}} {
		if bytes%unit.bytes == 0 {
			return fmt.Sprint(bytes/unit.bytes, unit.name)
		}
	}
	return fmt.Sprint(bytes, "B")
}

// printMilliseconds prints a time without zero parts at its end: 5m rather than 5m0s.
func printMilliseconds(ms int64) string {
	text := (time.Duration(ms) * time.Millisecond).String()
	for _, zeros := range []string{"m0s", "h0m"} {
		if stem, found := strings.CutSuffix(text, zeros); found {
			text = stem + zeros[:1]
		}
	}
	return text
}
