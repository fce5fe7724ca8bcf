package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/firestorex/firestorex"
)

// watchProducts sends the first page of the catalog as a server-sent event, and sends it
// again whenever it changes. A browser reads it with EventSource.
func (s *shop) watchProducts(w http.ResponseWriter, r *http.Request) {
	category, size, err := readListParams(r)
	if err != nil {
		s.fail(w, r, err)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(s.live, cancel)()

	started := false
	for snapshot, err := range s.tenantOf(r).catalog(category).Limit(size).Watch(ctx) {
		if err = s.skipDamaged(ctx, err); err != nil {
			if !started {
				s.fail(w, r, err)
			} else if ctx.Err() == nil {
				s.log.ErrorContext(ctx, "a live list failed", "error", err)
			}
			return
		}
		if started = true; s.sendEvent(w, ProductPage{Products: firestorex.DataOf(snapshot.Docs)}) != nil {
			return // the caller has gone
		}
	}
}

func (s *shop) sendEvent(w http.ResponseWriter, page ProductPage) error {
	data, err := json.Marshal(page)
	if err != nil {
		return err
	}
	// The server's write timeout would end the response, so each event gets its own.
	response := http.NewResponseController(w)
	if err := response.SetWriteDeadline(time.Now().Add(s.timeout)); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/event-stream")
	if _, err := fmt.Fprintf(w, "data: %s\n\n", data); err != nil {
		return err
	}
	return response.Flush()
}
