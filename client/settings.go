package client

import (
	"context"
	"fmt"
)

// Setting is one of the cluster's settings. Its values are as people write them, such as 256MiB, 5m or on.
type Setting struct{ Name, Value, Default, Meaning string }

// Settings lists every setting. While the system shard is down it gives the copy that some node keeps.
func (a *Admin) Settings(ctx context.Context) ([]Setting, error) {
	response, err := a.conn.Settings(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the settings: %w", err)
	}
	settings := make([]Setting, len(response.Settings))
	for i, s := range response.Settings {
		settings[i] = Setting{Name: s.Name, Value: s.Value, Default: s.Default, Meaning: s.Meaning}
	}
	return settings, nil
}

// Set changes a setting for the whole cluster, which then acts on it in its own time.
//
// It is [ErrInvalid] for an unknown name, a value out of range, or more replicas than there are nodes to hold them.
func (a *Admin) Set(ctx context.Context, name, value string) error {
	if err := a.conn.Set(ctx, name, value); err != nil {
		return fmt.Errorf("change a setting: %w", err)
	}
	return nil
}
