package main

import (
	"context"
	"errors"
	"net/http"

	"github.com/firestorex/firestorex"
)

func (s *shop) addProduct(ctx context.Context, t tenant, r *http.Request) (any, error) {
	product, fields, err := readProduct(r)
	if err != nil {
		return nil, err
	}
	if len(fields) < len(productRules) {
		return nil, badRequest("a product needs a name, a category, a price and a stock")
	}
	doc, err := t.products.Add(ctx, product)
	return doc.Data, err
}

func (s *shop) getProduct(ctx context.Context, t tenant, r *http.Request) (any, error) {
	doc, err := t.products.Get(ctx, r.PathValue("id"))
	return doc.Data, err
}

// patchProduct changes the fields that the body has, if the product is still as the caller saw it.
func (s *shop) patchProduct(ctx context.Context, t tenant, r *http.Request) (any, error) {
	version, err := readIfMatch(r)
	if err != nil {
		return nil, err
	}
	product, fields, err := readProduct(r)
	if err != nil {
		return nil, err
	}
	doc, err := t.products.Patch(ctx, r.PathValue("id"), product, version, fields...)
	return doc.Data, err
}

// A ProductPage is one page of the catalog.
type ProductPage struct {
	Products []Product `json:"products"`
	Next     string    `json:"next_page_token,omitempty"`
	Prev     string    `json:"prev_page_token,omitempty"`
}

func (s *shop) listProducts(ctx context.Context, t tenant, r *http.Request) (any, error) {
	category, size, err := readListParams(r)
	if err != nil {
		return nil, err
	}
	page, err := t.catalog(category).Page(ctx, s.pager, size, r.URL.Query().Get("page_token"))
	return ProductPage{firestorex.DataOf(page.Docs), page.Next, page.Prev}, s.skipDamaged(ctx, err)
}

// skipDamaged logs the documents that a list had to leave out, so that they do not take
// the whole list down. It returns any other error.
func (s *shop) skipDamaged(ctx context.Context, err error) error {
	if !errors.Is(err, firestorex.ErrDecode) {
		return err
	}
	for _, damaged := range firestorex.DecodeErrors(err) {
		s.log.ErrorContext(ctx, "a document is left out of a list", "path", damaged.Path, "error", damaged)
	}
	return nil
}

func (s *shop) getDetail(ctx context.Context, t tenant, r *http.Request) (any, error) {
	return preferStale(ctx, r.PathValue("id"), t.detail)
}

func (s *shop) likeProduct(ctx context.Context, t tenant, r *http.Request) (any, error) {
	return struct{}{}, t.like(ctx, r.PathValue("id"))
}

func (s *shop) placeOrder(ctx context.Context, t tenant, r *http.Request) (any, error) {
	var request struct {
		ProductID string `json:"product_id"`
		Quantity  int64  `json:"quantity"`
	}
	if _, err := readBody(r, &request); err != nil {
		return nil, err
	}
	// With accounts, put the user's ID in front, so that users' keys cannot meet.
	key := r.Header.Get("Idempotency-Key")
	switch {
	case !isText(key):
		return nil, badRequest("the Idempotency-Key header must have 1 to %d bytes", maxText)
	case request.Quantity < 1 || request.Quantity > maxAmount:
		return nil, badRequest("quantity must be from 1 to %d", maxAmount)
	}
	order, err := s.place(ctx, t, key, request.ProductID, request.Quantity)
	if errors.Is(err, firestorex.ErrOutcomeUnknown) {
		return nil, errors.Join(errOrderInDoubt, err)
	}
	return order, err
}

func (s *shop) getOrder(ctx context.Context, t tenant, r *http.Request) (any, error) {
	doc, err := t.orders.Get(ctx, r.PathValue("id"))
	return doc.Data, err
}
