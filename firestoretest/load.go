package firestoretest

// Load sets the limits of the load model, in writes a second of the server's
// clock. Zero means the default, and a negative rate turns that limit off. A
// commit that meets a limit is refused whole and changes nothing.
//
// The defaults are Google's published guidance. Production slows down before it
// refuses and has no sharp thresholds, so the model compares designs; it does not
// predict throughput.
type Load struct {
	// DocumentWrites is the sustained rate for one document, after a burst of
	// five seconds' worth. Beyond it commits get ABORTED. The default is 1, from
	// the documentation of Firebase's Distributed Counter extension.
	DocumentWrites float64
	// SequentialWrites is the rate at which one end of an index takes entries, as
	// when an indexed field keeps rising or falling. Beyond it commits get
	// RESOURCE_EXHAUSTED. The default is 500, from Firestore's best practices.
	SequentialWrites float64
	// ColdWrites is the rate that a new collection takes. It grows by half after
	// every five minutes in which at least half of it was used. Beyond it commits
	// get RESOURCE_EXHAUSTED. The default is 500, from the "500/50/5" rule in
	// Firestore's best practices.
	ColdWrites float64
}

// LoadStats counts what the load model has seen. It is zero while the model is off.
type LoadStats struct {
	// HotDocument, SequentialIndex and ColdCollection count the commits that each
	// limit refused. Each write of a BatchWrite is a commit.
	HotDocument, SequentialIndex, ColdCollection int64
	// SteppedOver counts the deleted index entries that queries scanned past. An
	// entry lingers for as long as the version that it belonged to is kept.
	SteppedOver int64
}

// LoadStats returns the load model's counts so far. They are zero without
// [Options.Load].
func (s *Server) LoadStats() LoadStats {
	if e, ok := s.backend.(*embedded); ok {
		return LoadStats(e.store.LoadStats())
	}
	return LoadStats{}
}
