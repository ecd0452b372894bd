package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"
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
	ctx, c, stop := exampleCluster()
	defer stop()
	revision, err := c.Put(ctx, "users/ada", []byte("Ada Byron"))
	if err != nil {
		log.Fatal(err)
	}

	for _, name := range []string{"Ada Lovelace", "Ada King"} {
		_, err := c.Put(ctx, "users/ada", []byte(name), client.IfRevision(revision))
		fmt.Println(name, "came too late:", errors.Is(err, client.ErrConditionFailed))
	}
	// Output:
	// Ada Lovelace came too late: false
	// Ada King came too late: true
}

// To create a key or else read it takes one call.
func ExampleClient_Commit() {
	ctx, c, stop := exampleCluster()
	defer stop()

	for _, name := range []string{"ada", "grace"} {
		result, err := c.Commit(ctx, client.Txn{
			If:   []client.Condition{client.RevisionIs("owner", client.Equal, 0)},
			Then: []client.Op{client.OpPut("owner", []byte(name)), client.OpAdd("claims", 1)},
			Else: []client.Op{client.OpGet("owner")},
		})
		if err != nil {
			log.Fatal(err)
		}
		if !result.Succeeded {
			fmt.Printf("%s finds that %s owns it\n", name, result.Results[0].Value)
		}
	}
	// Output: grace finds that ada owns it
}

// A transfer between two accounts, which may be in different shards.
func ExampleClient_Update() {
	ctx, c, stop := exampleCluster()
	defer stop()
	if _, err := c.Put(ctx, "checking", []byte("100")); err != nil {
		log.Fatal(err)
	}

	errOverdrawn := errors.New("not enough money")
	for range 2 {
		_, err := c.Update(ctx, func(tx *client.Tx) error {
			checking, err := tx.Get(ctx, "checking")
			if err != nil {
				return err
			}
			if balance, _ := strconv.Atoi(string(checking.Value)); balance < 70 {
				return errOverdrawn
			}
			tx.Add("checking", -70)
			tx.Add("savings", 70)
			return nil
		})
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// not enough money
}

// A delimiter lists keys like a directory, and After resumes at the next page.
func ExampleClient_Scan() {
	ctx, c, stop := exampleCluster()
	defer stop()
	for _, key := range []string{"photos/2025/a.jpg", "photos/2025/b.jpg", "photos/2026/c.jpg", "photos/index"} {
		if _, err := c.Put(ctx, key, nil); err != nil {
			log.Fatal(err)
		}
	}

	last := ""
	for page := 1; page <= 2; page++ {
		for kv, err := range c.Scan(ctx, client.Prefix("photos/"), client.Delimiter("/"), client.After(last), client.Limit(2)) {
			if err != nil {
				log.Fatal(err)
			}
			fmt.Println(page, kv.Key)
			last = kv.Key
		}
	}
	// Output:
	// 1 photos/2025/
	// 1 photos/2026/
	// 2 photos/index
}

// To keep a copy of a range, scan it at a revision and watch it after the same one.
func ExampleClient_Watch() {
	ctx, c, stop := exampleCluster()
	defer stop()
	if _, err := c.Put(ctx, "config/colour", []byte("red")); err != nil {
		log.Fatal(err)
	}

	config := client.Prefix("config/")
	revision, err := c.Revision(ctx, config)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := c.Put(ctx, "config/colour", []byte("blue")); err != nil { // Anybody may write meanwhile.
		log.Fatal(err)
	}
	for kv, err := range c.Scan(ctx, config, client.At(revision)) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s was %s\n", kv.Key, kv.Value)
	}
	for change, err := range c.Watch(ctx, config, revision) {
		if err != nil {
			log.Fatal(err)
		}
		for _, event := range change.Events {
			fmt.Printf("%s is %s\n", event.Key, event.Value)
		}
		if len(change.Events) > 0 {
			break
		}
	}
	// Output:
	// config/colour was red
	// config/colour is blue
}

// An election. The leader makes its writes depend on the fence, so none is made once it has lost the lock.
func ExampleClient_Lock() {
	ctx, c, stop := exampleCluster()
	defer stop()

	lock, err := c.Lock(ctx, "leader", client.Value([]byte("worker-1")))
	if err != nil {
		log.Fatal(err)
	}
	work := client.Txn{
		If:   []client.Condition{client.RevisionIs("leader", client.Equal, lock.Fence())},
		Then: []client.Op{client.OpAdd("jobs/done", 1)},
	}
	result, err := c.Commit(ctx, work)
	fmt.Println("as leader:", result.Succeeded, err)

	if err := lock.Unlock(ctx); err != nil {
		log.Fatal(err)
	}
	result, err = c.Commit(ctx, work)
	fmt.Println("afterwards:", result.Succeeded, err)
	// Output:
	// as leader: true <nil>
	// afterwards: false <nil>
}

// Rows can come from anywhere. To copy a range from another cluster, pass that one's Scan.
func ExampleAdmin_Import() {
	ctx, c, stop := exampleCluster()
	defer stop()

	squares := func(yield func(client.KV, error) bool) {
		for i := range 1000 {
			if !yield(client.KV{Key: fmt.Sprint("squares/", i), Value: fmt.Append(nil, i*i)}, nil) {
				return
			}
		}
	}
	fmt.Println(c.Admin().Import(ctx, squares, nil))
	// Output: 1000 <nil>
}
