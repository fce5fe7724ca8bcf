package firestoretest

import (
	"fmt"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// newHTTPServer returns the server for HTTP/1. Most tests never call it, so its routes
// are built at the first request.
func (s *Server) newHTTPServer() *http.Server {
	routes := sync.OnceValue(s.httpHandler)
	server := &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { routes().ServeHTTP(w, r) }),
		ReadHeaderTimeout: time.Minute,
		Protocols:         new(http.Protocols),
	}
	server.Protocols.SetHTTP1(true)
	return server
}

// httpHandler answers the two HTTP calls that scripts make to Google's emulator.
func (s *Server) httpHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "Ok") })
	mux.HandleFunc("DELETE /emulator/v1/projects/{project}/databases/{database}/documents", s.handleClear)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "firestoretest serves Firestore over gRPC only, not REST or WebChannel. Over HTTP it answers "+
			"GET / and DELETE /emulator/v1/projects/PROJECT/databases/DATABASE/documents.", http.StatusNotImplemented)
	})
	return mux
}

func (s *Server) handleClear(w http.ResponseWriter, r *http.Request) {
	switch err := s.backend.clear(r.Context(), r.PathValue("project"), r.PathValue("database")); status.Code(err) {
	case codes.OK:
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintln(w, "{}")
	case codes.InvalidArgument:
		http.Error(w, status.Convert(err).Message(), http.StatusBadRequest)
	default:
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
}
