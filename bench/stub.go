package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/shardd/shardd/api"
)

// dialPlain connects with gRPC's default settings and codec, as a program with no client library would.
func dialPlain(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
}

type sharddStub struct{ kv api.KVClient }

func (s sharddStub) Put(ctx context.Context, key string, value []byte) error {
	_, err := s.kv.Put(ctx, &api.PutRequest{Key: []byte(key), Value: value})
	return err
}

func (s sharddStub) Get(ctx context.Context, key string) ([]byte, error) {
	response, err := s.kv.Get(ctx, &api.GetRequest{Key: []byte(key)})
	return response.GetValue(), err
}

func (s sharddStub) Scan(ctx context.Context, start, end string, visit func(string, []byte) error) error {
	pages, err := s.kv.Scan(ctx, &api.ScanRequest{Start: []byte(start), End: []byte(end)})
	for err == nil {
		var page *api.ScanResponse
		page, err = pages.Recv()
		for _, row := range page.GetRows() {
			if err := visit(string(row.Key), row.Value); err != nil {
				return err
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (s sharddStub) Delete(ctx context.Context, key string) error {
	_, err := s.kv.Delete(ctx, &api.DeleteRequest{Key: []byte(key)})
	return err
}

// Update makes the same two calls as etcd's does.
func (s sharddStub) Update(ctx context.Context, keys [2]string, change func([2][]byte) error) error {
	var gets []*api.Operation
	for _, key := range keys {
		gets = append(gets, &api.Operation{Key: &api.Operation_Get{Get: []byte(key)}})
	}
	response, err := s.kv.Txn(ctx, &api.TxnRequest{Then: gets})
	for err == nil {
		rows := response.Results
		if len(rows) != len(keys) {
			return fmt.Errorf("%d gets gave %d results", len(keys), len(rows))
		}
		if err := change([2][]byte{rows[0].Value, rows[1].Value}); err != nil {
			return err
		}
		commit := &api.TxnRequest{Else: gets}
		for i, row := range rows {
			key := []byte(keys[i])
			commit.If = append(commit.If, &api.Condition{Key: key, Revision: &row.Revision})
			commit.Then = append(commit.Then, &api.Operation{Key: &api.Operation_Put{Put: key}, Value: row.Value})
		}
		response, err = s.kv.Txn(ctx, commit)
		if err == nil && response.Succeeded {
			return nil
		}
	}
	return err
}
