package rpc

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/googleapis/gax-go/v2/callctx"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// The headers that the SDK puts on its calls.
const (
	clientHeader      = "x-goog-api-client"            // the versions of the client's libraries
	ParamsHeader      = "x-goog-request-params"        // the resource that the request names
	databaseHeader    = "google-cloud-resource-prefix" // by which the service finds a named database
	transactionHeader = "x-goog-is-transaction"
)

// WithHeaders returns ctx with the headers that the SDK would send with request.
// client is the value of x-goog-api-client. If it is "", the call has been or will
// be passed through a generated client, which adds that and the callctx headers.
func WithHeaders(ctx context.Context, request proto.Message, client string, inTransaction bool) context.Context {
	md := outgoing(ctx)
	if client != "" {
		for key, values := range callctx.HeadersFromContext(ctx) {
			md[key] = append(md[key], values...)
		}
		md[clientHeader] = []string{strings.Join(append(md[clientHeader], client), " ")}
	}
	field, name := resourceOf(request)
	md[ParamsHeader] = []string{field + "=" + url.QueryEscape(name)}
	md[databaseHeader] = []string{DatabaseOf(request)}
	if inTransaction || md[transactionHeader] == nil {
		md[transactionHeader] = []string{strconv.FormatBool(inTransaction)}
	}
	return metadata.NewOutgoingContext(ctx, md)
}

// WithDatabaseHeader adds the header by which the service finds a named database,
// unless ctx has it. The SDK sends it, and the generated client does not.
func WithDatabaseHeader(ctx context.Context, database string) context.Context {
	if len(outgoing(ctx)[databaseHeader]) > 0 {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, databaseHeader, database)
}

// outgoing returns a copy of the metadata in ctx.
func outgoing(ctx context.Context) metadata.MD {
	if md, ok := metadata.FromOutgoingContext(ctx); ok {
		return md
	}
	return make(metadata.MD, 4)
}

// CallerHeaders spells out the headers that the caller under ctx has added. Two
// callers give the same text only if they have added the same.
func CallerHeaders(ctx context.Context) string {
	md, _ := metadata.FromOutgoingContext(ctx)
	for _, key := range [...]string{clientHeader, ParamsHeader, databaseHeader, transactionHeader} {
		delete(md, key)
	}
	var text []byte
	for _, headers := range [...]map[string][]string{md, callctx.HeadersFromContext(ctx)} {
		if len(headers) == 0 {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(headers)) {
			text = strconv.AppendQuote(append(text, ';'), key)
			for _, value := range headers[key] {
				text = strconv.AppendQuote(text, value)
			}
		}
		text = append(text, '|')
	}
	return string(text)
}
