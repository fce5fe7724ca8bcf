package firestorex

import (
	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/wire"
)

// This file checks the arguments of each kind of write, and encodes it. A Repo commits
// the result, and a TxRepo adds it to its transaction.

// encode returns the write that build makes for the document id, with a precondition
// that may be nil.
func (r *Repo[T]) encode(id string, condition *pb.Precondition, build func(name string) (*pb.Write, error)) (*pb.Write, error) {
	name, err := r.name(id)
	if err != nil {
		return nil, err
	}
	write, err := build(name)
	if err != nil {
		return nil, r.wrap(err)
	}
	write.CurrentDocument = condition
	return write, nil
}

func (r *Repo[T]) encodeSet(id string, v *T, condition *pb.Precondition) (*pb.Write, error) {
	return r.encode(id, condition, func(name string) (*pb.Write, error) { return r.core.Codec().Set(name, v) })
}

func (r *Repo[T]) encodeUpdate(id string, updates []firestore.Update, condition *pb.Precondition) (*pb.Write, error) {
	return r.encode(id, condition, func(name string) (*pb.Write, error) { return r.shape.Update(name, updates) })
}

func (r *Repo[T]) encodeDelete(id string, condition *pb.Precondition) (*pb.Write, error) {
	return r.encode(id, condition, func(name string) (*pb.Write, error) { return wire.Delete(name, nil), nil })
}

func (r *Repo[T]) encodePatch(id string, v *T, version Version, paths []string) (write *pb.Write, err error) {
	condition := wire.IfExists(true)
	if version != "" {
		if condition, err = version.condition(); err != nil {
			return nil, err
		}
	}
	return r.encode(id, condition, func(name string) (*pb.Write, error) { return r.core.Codec().Patch(name, v, paths...) })
}
