package wire

import pb "cloud.google.com/go/firestore/apiv1/firestorepb"

// Require returns a write that changes nothing, not even the update time, and
// fails its commit unless the named document meets the condition. It is billed
// as a write or a delete.
func Require(name string, condition *pb.Precondition) *pb.Write {
	if Holds(condition, nil) { // the document must not exist
		return Delete(name, condition)
	}
	write := Set(name, nil, condition)
	write.UpdateMask = &pb.DocumentMask{}
	return write
}
