package client

import (
	"context"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
)

// Setting is one of the cluster's settings. Its values are as people write them, such as 256MiB, 5m or on.
type Setting struct{ Name, Value, Default, Meaning string }

// Settings lists every setting. While the system shard is down it gives the copy that some node keeps.
func (a *Admin) Settings(ctx context.Context) ([]Setting, error) {
	settings, err := a.conn.Admin.Settings(ctx)
	return convertAll(settings, err, func(s *api.Setting) Setting {
		return Setting{Name: s.Name, Value: s.Value, Default: s.Default, Meaning: s.Meaning}
	})
}

// Set changes a setting for the whole cluster, which then acts on it in its own time.
//
// It is [ErrInvalid] for an unknown name, a value out of range, or more replicas than there are nodes to hold them.
func (a *Admin) Set(ctx context.Context, name, value string) error {
	_, err := kv.Order(ctx, a.conn.Admin, kv.Once, api.AdminClient.Set, &api.SetRequest{Name: []byte(name), Value: []byte(value)})
	return kv.Prefixed("change a setting", err)
}
