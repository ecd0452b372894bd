package config

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/wire"
)

func TestDefaults(t *testing.T) {
	want := &wire.Settings{
		Replicas: 3, ShardBytes: 256 << 20, HistoryMs: 300_000, HistoryMaxMs: new(int64(86_400_000)), FailureTimeoutMs: 400,
		RepairAfterMs: 300_000, Balance: true, CheckIntervalMs: 86_400_000,
	}
	if got := DefaultSettings(); !proto.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for _, setting := range DescribeSettings(DefaultSettings()) {
		if setting.Value != setting.Default {
			t.Errorf("%s prints as %s, want %s", setting.Name, setting.Value, setting.Default)
		}
	}
}

func TestWhatIsPrintedCanBeSetAgain(t *testing.T) {
	for _, test := range [][3]string{
		{"replicas", "7", "7"},
		{"shard-size", "1MiB", "1MiB"},
		{"shard-size", "1.5 gib", "1536MiB"},
		{"shard-size", "100MB", "100MB"},
		{"shard-size", "1048577", "1048577B"},
		{"history", "5s", "5s"},
		{"history", "90s", "1m30s"},
		{"history", "600s", "10m"},
		{"history", "120m", "2h"},
		{"history", "1h10m", "1h10m"},
		{"history", "1h5s", "1h0m5s"},
		{"history-max", "0", "0s"},
		{"failure-timeout", "1500ms", "1.5s"},
		{"balance", "off", "off"},
	} {
		name, typed, want := test[0], test[1], test[2]
		first, second := DefaultSettings(), DefaultSettings()
		if err := ParseSetting(first, name, typed); err != nil {
			t.Fatal(err)
		}
		for _, setting := range DescribeSettings(first) {
			if setting.Name == name && setting.Value != want {
				t.Errorf("%s %s prints as %s, want %s", name, typed, setting.Value, want)
			}
		}
		if err := ParseSetting(second, name, want); err != nil || !proto.Equal(first, second) {
			t.Errorf("%s %s gives %v, %v; want %v", name, want, second, err, first)
		}
	}
}

func TestARecordOfFormat1KeepsAShortHistoryShort(t *testing.T) {
	for history, want := range map[time.Duration]time.Duration{time.Minute: time.Minute, 5 * time.Minute: 24 * time.Hour} {
		s := &wire.Settings{HistoryMs: history.Milliseconds()}
		before := s.HistoryMax()
		if err := ParseSetting(s, "history", "10m"); err != nil || before != want || s.HistoryMax() != want {
			t.Errorf("with history at %v, history-max is %v, and %v after a change of history (%v)", history, before, s.HistoryMax(), err)
		}
	}
}

func TestRefusalsSayWhatWouldDo(t *testing.T) {
	for _, test := range [][3]string{
		{"histroy", "5m", "replicas, shard-size, history, history-max, failure-timeout, repair-after, balance and check-interval"},
		{"replicas", "2", "1, 3, 5 or 7"},
		{"replicas", "4294967299", "1, 3, 5 or 7"},
		{"shard-size", "256", "from 1MiB to 64GiB"},
		{"shard-size", "-1MiB", "from 1MiB to 64GiB"},
		{"shard-size", "99999999999999999999EiB", "from 1MiB to 64GiB"},
		{"history", "4999ms", "from 5s to 720h"},
		{"history", "300", "in ms, s, m or h"},
		{"history", "", "from 5s"},
		{"failure-timeout", "0s", "from 100ms to 1m"},
		{"repair-after", "-5s", "from 1s"},
		{"balance", "maybe", "on or off"},
	} {
		s := DefaultSettings()
		if err := ParseSetting(s, test[0], test[1]); err == nil || !strings.Contains(err.Error(), test[2]) || !proto.Equal(s, DefaultSettings()) {
			t.Errorf("%s %q: got %v and %v, want no change and the words %q", test[0], test[1], s, err, test[2])
		}
	}
}
