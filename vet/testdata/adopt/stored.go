package adopt

import (
	"context"

	fs "cloud.google.com/go/firestore"
)

type store struct{ client *fs.Client }

func (s *store) open(ctx context.Context) (err error) {
	s.client, err = fs.NewClient(ctx, "project") // want `use firestorex.NewClient`
	return err
}

func handedOn(ctx context.Context) (*store, error) {
	client, err := fs.NewClient(ctx, "project") // want `use firestorex.NewClient`
	return &store{client}, err
}

func rest(ctx context.Context) (*fs.Client, error) { return fs.NewRESTClient(ctx, "project") }
