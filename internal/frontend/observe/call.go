package observe

import (
	"context"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/monitor/activity"
)

// call follows one call of a front end.
type call struct {
	observer *Observer
	caller   activity.Caller
	// name is the method's full name.
	name   string
	method *method

	// mu is for a stream on which one goroutine receives while another sends.
	mu      sync.Mutex
	request Request
	// message is the request, until it has been logged.
	message proto.Message
	// uncounted is the cost since the meter was last told, and waitingSince is when the caller began to wait for more.
	uncounted    activity.Usage
	waitingSince time.Time
	// slow says that the call has been logged as slow.
	slow bool
}

func (o *Observer) begin(ctx context.Context, name string, m *method) *call {
	return &call{observer: o, caller: auth.CallerOf(ctx), name: name, method: m, waitingSince: time.Now()}
}

// received takes a request.
func (c *call) received(message proto.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.request = c.method.describe(message)
	c.message = message
	c.uncounted.Add(activity.Usage{Calls: 1, BytesIn: sizeOf(message)})
}

// responding takes a response that is about to be sent. A stream may run for hours, so it is logged at its first response,
// and counted at each.
func (c *call) responding(response proto.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.uncounted.BytesOut += sizeOf(response)
	if c.request.Unfinished != nil && c.request.Unfinished(response) {
		c.request.Kind = Inspection
	}
	if c.method.streams {
		c.log(nil)
		c.count()
	}
}

// responded notes that a stream's caller has taken a response. The time that it took over that is not the node's.
func (c *call) responded() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waitingSince = time.Now()
}

// end takes the call's error, which may be nil.
func (c *call) end(ctx context.Context, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count()
	if isRefusal(err) {
		c.observer.LogRefusal(ctx, c.name, err)
	} else {
		c.log(err)
	}
}

// count tells the meter of the cost so far, and logs the call if its caller has just waited long.
func (c *call) count() {
	usage, meter := c.uncounted, c.observer.Meter
	c.uncounted = activity.Usage{}
	switch c.request.Kind {
	case Data:
		usage.Wait = time.Since(c.waitingSince)
	case Watch:
	default:
		return
	}
	meter.Count(c.caller, usage)
	if weight := meter.Sample(); weight > 0 {
		meter.CountKey(c.request.Key, usage.Times(weight))
	}
	if usage.Wait >= activity.SlowCall && !c.slow {
		c.slow = true
		c.observer.Log.Slow(c.caller, shortName(c.name), c.request.Key, 1, usage.Wait)
	}
}

// log writes the request's lines of the audit log, if it has any and they have not been written.
func (c *call) log(err error) {
	message := c.message
	c.message = nil
	if message == nil {
		return
	}
	if status.Code(err) != codes.InvalidArgument {
		for _, keys := range c.request.Deleted {
			c.observer.Log.Deleting(c.caller, shortName(c.name), keys)
		}
	}
	if kind := c.request.Kind; kind == Change || kind == Inspection {
		arguments := c.request.Summary
		if arguments == "" {
			arguments = Arguments(message)
		}
		c.observer.Log.Administered(c.caller, activity.AdminCall{
			Name: shortName(c.name), Arguments: arguments, Failure: status.Convert(err).Message(), Minor: kind == Inspection,
		})
	}
}

// Arguments writes an administrative request on one line.
func Arguments(request proto.Message) string {
	return strings.TrimSpace(prototext.MarshalOptions{}.Format(request))
}

// shortName turns /shardd.v1.KV/Put into KV.Put.
func shortName(method string) string {
	service, name, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/")
	return service[strings.LastIndexByte(service, '.')+1:] + "." + name
}

// sizeOf is the bytes of a message, by its generated code if it has that.
func sizeOf(message proto.Message) int64 {
	if generated, ok := message.(interface{ SizeVT() int }); ok {
		return int64(generated.SizeVT())
	}
	return int64(proto.Size(message))
}

// observedStream shows a stream's messages to its call.
type observedStream struct {
	grpc.ServerStream
	call *call
}

func (s *observedStream) RecvMsg(request any) error {
	err := s.ServerStream.RecvMsg(request)
	if err == nil {
		s.call.received(request.(proto.Message))
	}
	return err
}

func (s *observedStream) SendMsg(response any) error {
	s.call.responding(response.(proto.Message))
	if s.call.method.streams {
		defer s.call.responded()
	}
	return s.ServerStream.SendMsg(response)
}
