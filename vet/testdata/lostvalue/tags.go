package lostvalue

type Tags struct {
	A int `firestore:"a, omitEmpty"` // want `unknown option " omitEmpty"`
	B int `firestore:"b,string"`     // want `unknown option "string"`
	C int `firestore:"-,omitempty"`  // want `options after "-"`
	D int `firestore:"omitempty"`    // want `names the field "omitempty"`
	E int `firestore:e`              // want `cannot be parsed`
	f int `firestore:"f"`            // want `unexported field`

	G, H int
	I    int `firestore:",omitempty,omitzero" json:"i,string"`
	j    int `firestore:"-"`
	K    int `myfirestore:k`
}
