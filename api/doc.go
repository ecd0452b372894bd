// Package api holds the generated code for shardd's gRPC services; the definitions are in proto/shardd/v1.
//
// Only the KV service is for programs, in any language: start at [KVClient]. A Go program is better served by package
// client, which is faster and resends for it. Batch and Admin, and most of the messages here, are that client's own
// protocol, and may change with any release.
//
// Any node takes any call of KV, so a plain connection is enough:
//
//	conn, err := grpc.NewClient("127.0.0.1:7400", grpc.WithTransportCredentials(insecure.NewCredentials()))
//	...
//	_, err = api.NewKVClient(conn).Put(ctx, &api.PutRequest{Key: []byte("greeting"), Value: []byte("hello")})
package api
