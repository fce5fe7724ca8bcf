package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/cursor"
	"github.com/firestorex/firestorex/queue"
)

// A shop is the whole service: what its tenants share, its handlers and its worker.
type shop struct {
	client  *firestorex.Client
	tenants *firestorex.Repo[struct{}] // only a parent for each tenant's collections
	jobs    *queue.Queue
	pager   *cursor.Pager
	log     *slog.Logger
	timeout time.Duration // for one request

	// live is the lifetime of the live lists, which would otherwise hold up a shutdown.
	live    context.Context
	endLive context.CancelFunc
}

// newShop returns a shop whose page tokens are sealed with pageKey.
func newShop(client *firestorex.Client, pageKey []byte, log *slog.Logger) (*shop, error) {
	tenants, err := firestorex.NewRepo[struct{}](client, "tenants")
	if err != nil {
		return nil, err
	}
	jobs, err := queue.Open(client, client.Collection("jobs"), &queue.Options{
		OnError: func(err error) { log.Warn("the worker carries on", "error", err) },
	})
	if err != nil {
		return nil, err
	}
	pager, err := cursor.NewPager(pageKey)
	if err != nil {
		return nil, err
	}
	s := &shop{client: client, tenants: tenants, jobs: jobs, pager: pager, log: log, timeout: 8 * time.Second}
	s.live, s.endLive = context.WithCancel(context.Background())
	return s, nil
}
