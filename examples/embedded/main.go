// Command embedded runs a node inside its own process, and uses it to count how often it has been run.
//
//	go run ./examples/embedded /tmp/runs
//
// For three replicas, each of three processes would set Listen and Join in its [server.Config], and ask Init for 3.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/server"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: embedded DIR")
	}
	runs, err := countRun(context.Background(), os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("this is run", runs)
}

func countRun(ctx context.Context, data string) (runs int64, err error) {
	node, err := server.Start(server.Config{Data: data, Listen: "127.0.0.1:0", Cluster: "embedded", Memory: 64 << 20})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, node.Close()) }()

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	db, err := client.Dial(ctx, client.Config{Endpoints: []string{node.Addr()}})
	if err != nil {
		return 0, err
	}
	defer db.Close()

	// Init changes nothing in a cluster that exists, so every start may call it.
	const replicas = 1
	if _, err := db.Admin().Init(ctx, replicas, nil); err != nil {
		return 0, err
	}
	return db.Add(ctx, "runs", 1)
}
