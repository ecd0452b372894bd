package bootstrap

import (
	"errors"
	"testing"

	"github.com/shardd/shardd/internal/wire"
)

func TestWhenASeedHasAnswered(t *testing.T) {
	const own, other, silent, silentIPv6 = "10.0.0.1:7400", "10.0.0.2:7400", "10.0.0.3:7400", "[::1]:7400"
	c := &discovery{self: &wire.NodeInfo{StoreId: "own"}, outcomes: map[string]outcome{
		own: {storeID: "own"}, other: {storeID: "other"}, silent: {err: errors.New("silent")}, silentIPv6: {err: errors.New("refused")},
	}}
	for _, seed := range []struct {
		addresses []string
		want      bool
	}{
		{nil, false},
		{[]string{silent}, false},
		{[]string{own}, true},
		{[]string{own, silent}, false},
		{[]string{silentIPv6, own}, true},
		{[]string{silent, own, other}, true},
	} {
		if got := c.answered(seed.addresses); got != seed.want {
			t.Errorf("a seed for %v has answered: %v, want %v", seed.addresses, got, seed.want)
		}
	}
}
