package server

import (
	"context"
	"net/http"

	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/metrics"
	"github.com/shardd/shardd/internal/statuspage"
	"github.com/shardd/shardd/internal/survey"
)

// monitors is what shows people and Prometheus how the cluster does.
type monitors struct {
	metrics, page http.Handler
	recorder      *metrics.Recorder
}

func (s *Server) startMonitors(ctx context.Context, self standing, surveyor *survey.Surveyor) monitors {
	recorder := metrics.NewRecorder(s.exchange.Requests)
	s.running.Go(func() { recorder.Run(ctx) })
	return monitors{
		recorder: recorder,
		metrics: metrics.Handler(ctx, metrics.Sources{
			Requests: s.exchange.Requests, Work: s.work, Book: s.book, Pool: s.pool, Inbox: s.inbox, Engine: s.gauge, Certs: s.certs,
			Disk: s.engine.MeasureDisk,
		}),
		page: statuspage.Handler(ctx, statuspage.Config{
			Book: s.book, Pool: s.pool, Chart: surveyor.Chart,
			Waiting: func() string {
				_, err := self.conn()
				return status.Convert(err).Message()
			},
		}),
	}
}
