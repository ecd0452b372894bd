package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/shardd/shardd/client"
)

func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	c, err := client.Dial(ctx, client.Config{Endpoints: []string{"127.0.0.1:7400"}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	if _, err := c.Put(ctx, "users/ada", []byte("Ada Lovelace")); err != nil {
		log.Fatal(err)
	}
	for kv, err := range c.Scan(ctx, client.Prefix("users/"), client.Limit(10)) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s: %s\n", kv.Key, kv.Value)
	}
}

// To change a value without losing another client's change, write it back only if its revision is still the one read.
func ExampleIfRevision() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	c, err := client.Dial(ctx, client.Config{Endpoints: []string{"127.0.0.1:7400"}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	for {
		kv, err := c.Get(ctx, "users/ada")
		if err == nil {
			_, err = c.Put(ctx, kv.Key, bytes.ToUpper(kv.Value), client.IfRevision(kv.Revision))
		}
		if err == nil {
			return
		}
		if !errors.Is(err, client.ErrConditionFailed) {
			log.Fatal(err)
		}
	}
}
