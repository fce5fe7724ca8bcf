package bulk

import (
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/wire"
)

// Write queues a write that is already in the API's own form, so that its values
// are stored exactly as given. The writer keeps it: do not change it afterwards.
func (w *Writer) Write(write *pb.Write) error {
	name := wire.Target(write)
	if err := w.client.CheckDatabase(name); err != nil {
		return wrap(err)
	}
	if err := core.CheckIDs(name); err != nil {
		return wrap(err)
	}
	return wrap(w.accept(write))
}
