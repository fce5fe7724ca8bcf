package codec_test

import (
	"strings"
	"testing"

	"github.com/firestorex/firestorex/codec"
)

func TestErrorsHideKeysThatLookPersonal(t *testing.T) {
	c, err := codec.New(nil)
	if err != nil {
		t.Fatal(err)
	}
	_, err = c.Set("projects/p/databases/d/documents/teams/t", map[string]any{"members": map[string]any{"ada@example.com": make(chan int)}})
	if err == nil || !strings.Contains(err.Error(), "members.*") || strings.Contains(err.Error(), "ada") {
		t.Errorf("got %v, want an error about members.*", err)
	}
}
