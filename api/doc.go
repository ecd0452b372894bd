// Package api holds the generated code for shardd's gRPC services; the definitions are in proto/shardd/v1.
//
// KV is for any language. Batch and Admin serve the Go client, which is easier to use than either.
//
// Any node takes any call of KV, so a plain connection is enough:
//
//	conn, err := grpc.NewClient("127.0.0.1:7400", grpc.WithTransportCredentials(insecure.NewCredentials()))
//	...
//	_, err = api.NewKVClient(conn).Put(ctx, &api.PutRequest{Key: []byte("greeting"), Value: []byte("hello")})
package api
