package rpc

import (
	"bytes"
	"testing"

	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/wire"
)

func TestMessagesOutliveTheBuffersTheyCameIn(t *testing.T) {
	for _, size := range []int{0, 10, 5000, 5 << 20} {
		payload := bytes.Repeat([]byte("x"), size)
		requests := []*api.Request{{Op: &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{payload}}}}}
		for _, message := range []proto.Message{
			&api.RequestFrame{Requests: requests},
			&wire.Frame{Requests: requests},
			&api.GetResponse{Value: payload},
			&grpc_health_v1.HealthCheckRequest{Service: string(payload)},
		} {
			encoded, err := codec{}.Marshal(message)
			if err != nil {
				t.Fatal(err)
			}
			received := encoded.Materialize()
			encoded.Free()
			decoded := message.ProtoReflect().New().Interface()
			if err := (codec{}).Unmarshal(mem.BufferSlice{mem.SliceBuffer(received)}, decoded); err != nil {
				t.Fatal(err)
			}
			clear(received)
			if !proto.Equal(decoded, message) {
				t.Errorf("%T of %d bytes changed", message, size)
			}
		}
	}
}

func TestOnlyMessagesForNodesShareTheirEncoding(t *testing.T) {
	for message, want := range map[generated]bool{
		&api.RequestFrame{}: true, &wire.Frame{}: true, &api.ReplyFrame{}: false, &api.ScanResponse{}: false,
	} {
		if boundForNode(message) != want {
			t.Errorf("boundForNode(%T) = %v", message, !want)
		}
	}
}
