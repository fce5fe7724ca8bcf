package main

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/firestorex/firestorex"
)

const maxBody = 64 << 10

func (s *shop) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /tenants/{tenant}/products", s.endpoint(http.StatusCreated, s.addProduct))
	mux.Handle("GET /tenants/{tenant}/products", s.endpoint(http.StatusOK, s.listProducts))
	mux.Handle("GET /tenants/{tenant}/products/{id}", s.endpoint(http.StatusOK, s.getProduct))
	mux.Handle("PATCH /tenants/{tenant}/products/{id}", s.endpoint(http.StatusOK, s.patchProduct))
	mux.Handle("GET /tenants/{tenant}/products/{id}/detail", s.endpoint(http.StatusOK, s.getDetail))
	mux.Handle("POST /tenants/{tenant}/products/{id}/likes", s.endpoint(http.StatusOK, s.likeProduct))
	mux.Handle("POST /tenants/{tenant}/orders", s.endpoint(http.StatusCreated, s.placeOrder))
	mux.Handle("GET /tenants/{tenant}/orders/{id}", s.endpoint(http.StatusOK, s.getOrder))
	mux.HandleFunc("GET /tenants/{tenant}/live/products", s.watchProducts)
	return http.MaxBytesHandler(mux, maxBody)
}

// tenantOf returns the tenant that a request is for. With accounts, this is the place
// to check that the caller belongs to it.
func (s *shop) tenantOf(r *http.Request) tenant { return s.tenant(r.PathValue("tenant")) }

// endpoint gives a handler its deadline and its tenant, sends its result as JSON, and
// logs what the request cost.
func (s *shop) endpoint(status int, handle func(context.Context, tenant, *http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), s.timeout)
		defer cancel()
		ctx, meter := firestorex.WithMeter(ctx)

		status := status
		if body, err := handle(ctx, s.tenantOf(r), r); err != nil {
			status = s.fail(w, r, err)
		} else {
			if product, ok := body.(Product); ok {
				w.Header().Set("ETag", `"`+string(product.Version)+`"`)
			}
			reply(w, status, body)
		}
		s.log.InfoContext(ctx, "request", "route", r.Pattern, "status", status, "cost", meter.Cost())
	}
}

// fail answers a request with err, and returns the status.
func (s *shop) fail(w http.ResponseWriter, r *http.Request, err error) int {
	p := problemOf(err)
	if p.status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	if p.status >= http.StatusInternalServerError {
		s.log.ErrorContext(r.Context(), "request failed", "route", r.Pattern, "error", err)
	}
	reply(w, p.status, p)
	return p.status
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the caller has gone
}
