package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// Replicas is the name of the one setting that init takes.
	Replicas = "replicas"

	month = 30 * 24 * time.Hour
)

// setting is one of the cluster's settings, bound to its field of a wire.Settings.
type setting struct {
	name, initial, meaning string
	value
}

// settingsOf binds every setting to its field of s. It first fills in the one that format 1 lacks, so that changing history
// does not change that too.
func settingsOf(s *wire.Settings) []setting {
	s.HistoryMaxMs = new(s.HistoryMax().Milliseconds())
	return []setting{
		{Replicas, "3", "copies of each shard", replicaCount(&s.Replicas)},
		{"shard-size", "256MiB", "a larger or a hot shard splits; small idle neighbours merge",
			size(&s.ShardBytes, humanize.MiByte, 64*humanize.GiByte)},
		{"history", "5m", "how long replaced versions are sure to stay readable", duration(&s.HistoryMs, 5*time.Second, month)},
		{"history-max", "24h", "how long they stay while the nodes have room to spare", duration(s.HistoryMaxMs, 0, month)},
		{"failure-timeout", "400ms", "silence after which a node's shards elect new leaders",
			duration(&s.FailureTimeoutMs, 100*time.Millisecond, time.Minute)},
		{"repair-after", "5m", "silence after which a node's replicas are rebuilt elsewhere", duration(&s.RepairAfterMs, time.Second, month)},
		{"balance", "on", "off stops automatic moves, transfers, splits and merges, but not repair", onOrOff(&s.Balance)},
		{"check-interval", "24h", "time in which the replicas of every shard are compared once", duration(&s.CheckIntervalMs, time.Second, month)},
	}
}

// DefaultSettings are the settings of a new cluster.
func DefaultSettings() *wire.Settings {
	s := &wire.Settings{}
	for _, setting := range settingsOf(s) {
		setting.parse(setting.initial)
	}
	return s
}

// DescribeSettings lists the settings as people read them.
func DescribeSettings(s *wire.Settings) (described []*api.Setting) {
	for _, setting := range settingsOf(proto.CloneOf(s)) {
		described = append(described, &api.Setting{Name: setting.name, Value: setting.print(), Default: setting.initial, Meaning: setting.meaning})
	}
	return described
}

// ParseSetting changes one setting, or says why it cannot have that value whatever the other settings are.
func ParseSetting(s *wire.Settings, name, text string) error {
	all := settingsOf(s)
	i := slices.IndexFunc(all, func(s setting) bool { return s.name == name })
	if i < 0 {
		var names []string
		for _, setting := range all {
			names = append(names, setting.name)
		}
		return fmt.Errorf("there is no setting %.40q; the settings are %s", name, english.WordSeries(names, "and"))
	}
	if !all[i].parse(text) {
		return fmt.Errorf("%s cannot be %.40q; give %s", name, text, all[i].accepted)
	}
	return nil
}

// CheckSettings returns an error if settings that are each in range do not go together.
func CheckSettings(s *wire.Settings) error {
	if s.RepairAfterMs < int64(s.FailureTimeoutMs) {
		return fmt.Errorf("repair-after (%s) must be at least failure-timeout (%s); change the other one first",
			printMilliseconds(s.RepairAfterMs), printMilliseconds(int64(s.FailureTimeoutMs)))
	}
	return nil
}

// Set changes a setting in the record.
func Set(name, value string) Edit {
	return func(record *wire.Cluster) error {
		if err := ParseSetting(record.Settings, name, value); err != nil {
			return err
		}
		// After an unsafe recovery there may be too few nodes already, which must not stop changes to the other settings.
		replicas, nodes := int(record.Settings.Replicas), len(inState(record, wire.Member_ACTIVE))
		if name == Replicas && replicas > nodes {
			return fmt.Errorf("%d replicas need as many nodes, and the cluster has %d%s; start %s first",
				replicas, nodes, withoutLeavers(record), english.Plural(replicas-nodes, "more node", ""))
		}
		return CheckSettings(record.Settings)
	}
}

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
