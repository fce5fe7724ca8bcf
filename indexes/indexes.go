// Package indexes describes Firestore indexes as firestore.indexes.json does.
// Features that need an index, an exemption or a TTL policy state it as a [Spec].
//
// Deploying an index file deletes the indexes that it does not list, so
// [MergeFile] adds to the file that you have and takes nothing out of it.
package indexes

// A Spec is a set of composite indexes and single-field overrides.
type Spec struct {
	Indexes        []Index         `json:"indexes"`
	FieldOverrides []FieldOverride `json:"fieldOverrides"`
	// Required lists single-field indexes that no exemption may take away. An
	// index file has no such list, so [Merge] writes them as [Spec.Resolve] does.
	Required []RequiredIndex `json:"-"`
}

// An Index is a composite index.
type Index struct {
	CollectionGroup string   `json:"collectionGroup"`
	QueryScope      Scope    `json:"queryScope"`
	Fields          []Field  `json:"fields"`
	APIScope        APIScope `json:"apiScope,omitempty"`
}

// A Field is one column of an [Index]. It sets one of Order, ArrayConfig and
// VectorConfig.
type Field struct {
	FieldPath    string       `json:"fieldPath"`
	Order        Order        `json:"order,omitempty"`
	ArrayConfig  ArrayConfig  `json:"arrayConfig,omitempty"`
	VectorConfig VectorConfig `json:"vectorConfig,omitzero"`
}

// VectorConfig makes a field serve nearest-neighbour queries.
type VectorConfig struct {
	Dimension int `json:"dimension"`
	// Flat is the only kind of vector index.
	Flat struct{} `json:"flat"`
}

// A FieldOverride replaces the automatic indexes of a field, or of every field
// if FieldPath is "*". With no Indexes it exempts the field from indexing.
type FieldOverride struct {
	CollectionGroup string `json:"collectionGroup"`
	FieldPath       string `json:"fieldPath"`
	// TTL makes the field the collection group's expiry time.
	TTL     bool         `json:"ttl,omitempty"`
	Indexes []FieldIndex `json:"indexes"`
}

// A FieldIndex is one single-field index. It sets either Order or ArrayConfig.
type FieldIndex struct {
	QueryScope  Scope       `json:"queryScope"`
	Order       Order       `json:"order,omitempty"`
	ArrayConfig ArrayConfig `json:"arrayConfig,omitempty"`
	APIScope    APIScope    `json:"apiScope,omitempty"`
}

// APIScope names the API that an index is for. It is empty for Firestore's own
// API, and only such an index serves the queries of a Firestore client.
type APIScope string

// The other APIs that an index can be for.
const (
	DatastoreMode     APIScope = "DATASTORE_MODE_API"
	MongoDBCompatible APIScope = "MONGODB_COMPATIBLE_API"
)

// Scope says which queries an index serves.
type Scope string

// The scopes of an index.
const (
	Collection      Scope = "COLLECTION"
	CollectionGroup Scope = "COLLECTION_GROUP"
)

// Order is the direction of an indexed field.
type Order string

// The directions of an indexed field.
const (
	Ascending  Order = "ASCENDING"
	Descending Order = "DESCENDING"
)

// ArrayConfig says how an array field is indexed.
type ArrayConfig string

// Contains serves array-contains and array-contains-any filters.
const Contains ArrayConfig = "CONTAINS"
