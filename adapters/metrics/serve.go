// Package metrics shows a program's numbers and health to Prometheus and to probes.
// Values are read by callback at each scrape, so use cases keep plain counters and know
// nothing of Prometheus.
package metrics

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/domain/text"
)

const readyLimit = 5 * time.Second

// Serve answers /metrics, /livez and /readyz until ctx ends. Ready returns nil, or the
// reason why the program is not ready, which anyone who reaches the port can read.
func Serve(ctx context.Context, listener net.Listener, registry prometheus.Gatherer, ready func(context.Context) error) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog:            slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
		ErrorHandling:       promhttp.ContinueOnError,
		MaxRequestsInFlight: 8,
		DisableCompression:  true, // a compressor would be a large part of an idle Scout's memory
	}))
	mux.Handle("GET /livez", probe(func(context.Context) error { return nil }))
	mux.Handle("GET /readyz", probe(ready))
	return listen.Server{Handler: mux, MaxBody: 1 << 10}.ServePlain(ctx, listener)
}

func probe(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), readyLimit)
		defer cancel()
		if err := check(ctx); err != nil {
			http.Error(w, "not ready: "+text.Printable(err.Error()), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
