package server_test

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/server"
)

// A cluster of one node, on a free port.
func ExampleStart() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	data, err := os.MkdirTemp("", "shardd-example")
	check(err)
	defer os.RemoveAll(data)
	node, err := server.Start(server.Config{Data: data, Listen: "127.0.0.1:0", Cluster: "example", Memory: 64 << 20})
	check(err)
	defer node.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := client.Dial(ctx, client.Config{Endpoints: []string{node.Addr()}})
	check(err)
	defer c.Close()
	_, err = c.Admin().Init(ctx, 1, nil)
	check(err)

	fmt.Println(c.Add(ctx, "visits", 1))
	// Output: 1 <nil>
}
