package main

import (
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	synctest.Test(t, func(t *testing.T) {
		if err := run(t.Context(), &out); err != nil {
			t.Fatal(err)
		}
	})
	end := regexp.MustCompile(`finished  \[#+\] 100%\n(\d+) orders .* holds (\d+)\n500 documents were removed`).FindStringSubmatch(out.String())
	if end == nil || end[1] == "0" || end[1] != end[2] {
		t.Errorf("the output does not show every order kept:\n%s", out.String())
	}
}
