package wire

import "time"

// The defaults of the settings history and history-max.
const (
	defaultHistory    = 5 * time.Minute
	defaultHistoryMax = 24 * time.Hour
)

// History is the history setting.
func (x *Settings) History() time.Duration { return time.Duration(x.HistoryMs) * time.Millisecond }

// HistoryMax is the history-max setting. A record of format 1 has none and gets the default, unless its history had been
// shortened: whoever did that wants old values gone.
func (x *Settings) HistoryMax() time.Duration {
	switch {
	case x.HistoryMaxMs != nil:
		return time.Duration(*x.HistoryMaxMs) * time.Millisecond
	case x.History() < defaultHistory:
		return x.History()
	default:
		return defaultHistoryMax
	}
}

// Surplus is how much further back than history the setting history-max reaches.
func (x *Settings) Surplus() time.Duration { return max(x.HistoryMax()-x.History(), 0) }
