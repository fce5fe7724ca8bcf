package recipes

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// Serve answers requests and runs a worker until SIGTERM. It returns when both have
// finished what they had in hand, and only then may the client be closed.
func Serve(listener net.Listener, routes http.Handler, work func(context.Context) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	server := &http.Server{Handler: withDeadline(routes), ReadTimeout: requestTimeout}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return except(server.Serve(listener), http.ErrServerClosed) })
	g.Go(func() error { return except(work(ctx), context.Canceled) })
	g.Go(func() error {
		<-ctx.Done()
		return server.Shutdown(context.Background())
	})
	return g.Wait()
}

// requestTimeout is under the ten seconds that Cloud Run allows after SIGTERM.
const requestTimeout = 8 * time.Second

func withDeadline(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		next.ServeHTTP(w, r.WithContext(ctx))
	}
}

func except(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
