package sdk

import (
	"strings"
	"testing"

	"cloud.google.com/go/firestore"
)

func TestTheSDKHasEveryField(t *testing.T) {
	if err := Check(); err != nil {
		t.Fatal(err)
	}
}

func TestAMovedFieldIsAnError(t *testing.T) {
	for name, err := range map[string]error{
		"gone":         find[firestore.Query, bool]("gone").err,
		"limitToLast":  find[firestore.Query, int]("limitToLast").err,
		"path.further": find[firestore.Query, string]("path", "further").err,
	} {
		if err == nil || !strings.Contains(err.Error(), "Query has no field "+name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
