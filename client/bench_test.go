package client_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/shardd/shardd/shardtest"
)

// BenchmarkCalls has the client and the nodes in one process, so that one profile shows a call's whole path.
func BenchmarkCalls(b *testing.B) {
	c := shardtest.Start(b).Client
	keys, value := make([]string, 4096), make([]byte, 128)
	for i := range keys {
		keys[i] = fmt.Sprintf("%016d", i)
	}
	fill(b.Context(), b, c, keys)
	run := func(name string, call func(context.Context, string) error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(max(1, 1024/runtime.GOMAXPROCS(0)))
			b.RunParallel(func(pb *testing.PB) {
				ctx, cancel := context.WithCancel(b.Context())
				defer cancel()
				for pb.Next() {
					if err := call(ctx, keys[rand.IntN(len(keys))]); err != nil {
						b.Error(err)
						return
					}
				}
			})
		})
	}
	run("get", func(ctx context.Context, key string) error { return errorOf(c.Get(ctx, key)) })
	run("put", func(ctx context.Context, key string) error { return errorOf(c.Put(ctx, key, value)) })
}
