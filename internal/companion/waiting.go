package companion

import pb "cloud.google.com/go/firestore/apiv1/firestorepb"

// While a job waits, its item lacks the order field. The application may write to the
// item and so give it that field again. This file says whether the job then goes on waiting.

// Some of the fields of a wait record.
const (
	// OrderField holds the item's order value, and OrderByField the path at which the item had it.
	OrderField   = "order"
	OrderByField = "orderBy"
	// AwaitedField is true for a snooze or a retry, and missing for a scheduled job.
	AwaitedField = "awaited"
)

// WrittenFor reports whether a wait record was written for item, and not for an earlier one with its ID.
func WrittenFor(record, item *pb.Document) bool {
	return !item.GetCreateTime().AsTime().After(record.GetUpdateTime().AsTime())
}

// KeepsTime reports whether a wait record's time stands although its item was given this order value.
func KeepsTime(record *pb.Document, order *pb.Value) bool {
	return !record.GetFields()[AwaitedField].GetBooleanValue() || Unset(order)
}

// Unset reports whether an order value is missing, null or the zero time, as in a struct that nobody filled in.
func Unset(v *pb.Value) bool {
	switch v := v.GetValueType().(type) {
	case nil, *pb.Value_NullValue:
		return true
	case *pb.Value_TimestampValue:
		return v.TimestampValue.AsTime().IsZero()
	default:
		return false
	}
}
