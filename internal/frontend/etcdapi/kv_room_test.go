package etcdapi

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/semaphore"

	"github.com/shardd/shardd/internal/test/expect"
)

func TestOnlyAFewLargeAnswersAreGatheredAtOnce(t *testing.T) {
	f := &Front{cfg: Config{AnswerBytes: 1 << 30}, largeAnswers: semaphore.NewWeighted(maxLargeAnswers)}
	large, small := &mvccpb.KeyValue{Value: make([]byte, largeAnswerBytes)}, &mvccpb.KeyValue{}
	first, endFirst := context.WithCancel(t.Context())
	defer endFirst()
	for range maxLargeAnswers {
		answer := f.newRoom()
		expect.NoError(t, errors.Join(answer.take(first, large), answer.take(first, large)))
	}
	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := f.newRoom().take(brief, large); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("one more large answer got %v", err)
	}
	expect.NoError(t, f.newRoom().take(t.Context(), small))
	endFirst()
	expect.NoError(t, f.newRoom().take(t.Context(), large))
}
