package devcluster

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"os"
	"time"

	"go.uber.org/zap"
)

// ForExample starts one node for an example in the documentation, which has no test to fail or to clean up after it.
func ForExample() (ctx context.Context, c *Cluster, stop func()) {
	data, err := os.MkdirTemp("", "shardd-example")
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	c, err = Start(ctx, Config{Nodes: 1, Data: data, Memory: 64 << 20, Name: rand.Text(), Logger: zap.NewNop()})
	if err != nil {
		log.Fatal(err)
	}
	return ctx, c, func() {
		cancel()
		if err := errors.Join(c.Close(), os.RemoveAll(data)); err != nil {
			log.Fatal(err)
		}
	}
}
