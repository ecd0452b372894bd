package api_test

import (
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
)

// A stub in any other language makes the same calls.
func ExampleKVClient() {
	ctx, address, stop := exampleNode()
	defer stop()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	kv := api.NewKVClient(conn)

	// With a request id, a write that is sent twice applies once.
	for range 2 {
		if _, err := kv.Add(ctx, &api.AddRequest{Key: []byte("visits"), Delta: 1, RequestId: "visit-4711"}); err != nil {
			log.Fatal(err)
		}
	}
	got, err := kv.Get(ctx, &api.GetRequest{Key: []byte("visits")})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", got.Value)

	_, err = kv.Get(ctx, &api.GetRequest{Key: []byte("absent")})
	fmt.Println(status.Code(err))
	// Output:
	// 1
	// NotFound
}
