package advisor_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/firestore"
	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex/advisor"
	"github.com/firestorex/firestorex/ids"
	"github.com/firestorex/firestorex/indexes"
)

// wantHidden fails if a finding, the report or the proposed file holds any of the pieces.
func wantHidden(t *testing.T, a *advisor.Advisor, pieces ...string) {
	t.Helper()
	file, err := indexes.Merge(nil, a.Propose(indexes.Spec{}).WithExemptions())
	if err != nil {
		t.Fatal(err)
	}
	_, body, _ := strings.Cut(report(t, a), "<body>")
	for where, text := range map[string]string{"findings": fmt.Sprint(a.Findings()), "report": body, "index file": string(file)} {
		for _, piece := range pieces {
			if strings.Contains(text, piece) {
				t.Errorf("%q shows in the %s:\n%s", piece, where, text)
			}
		}
	}
}

func TestPersonalDataCutAtItsDotsIsHidden(t *testing.T) {
	t.Parallel()
	for secret, pieces := range map[string][]string{
		"liwei@163.com": {"liwei"}, "augusta.king.lovelace@example.co.uk": {"augusta", "lovelace"},
		"augusta.king@example,com": {"augusta"}, "augusta.king%40example,com": {"augusta"},
		"702.555.0143": {"702", "0143"}, "+44.20.7946.0958": {"+44", "7946", "0958"},
	} {
		for _, path := range []string{secret, "members." + secret, "members." + secret + ".role"} {
			r := newRig(t, &advisor.Options{Indexes: &indexes.Spec{}})
			r.set("teams/t", data{"name": "n"})
			for _, value := range []any{strings.Repeat("x", 2000), firestore.ServerTimestamp} {
				r.must(r.Doc("teams/t").Update(t.Context(), []firestore.Update{{Path: path, Value: value}}))
			}
			wantHidden(t, r.advisor, pieces...) // before any query, the fields could be given exemptions
			r.run(r.Collection("teams").Where(path, "==", true).OrderBy("at", firestore.Desc))
			r.run(r.CollectionGroup("teams").OrderBy(path, firestore.Asc))
			wantRules(t, r.advisor, "index-entries", "missing-index", "personal-data")
			wantHidden(t, r.advisor, pieces...)
		}
	}
}

func TestPersonalDataCutAtItsSlashesIsHidden(t *testing.T) {
	t.Parallel()
	fieldsWithLongText := map[string]*pb.Value{"bio": text(strings.Repeat("x", 2000))}
	for path, pieces := range map[string][]string{
		"users/augusta/king@example.com": {"augusta"}, "users/augusta/x/king@example.com": {"augusta"},
		"users/x/liwei@163/com": {"liwei"}, "phones/702/555/0143": {"702", "555", "0143"},
	} {
		a := advisor.New(nil)
		for i := range 150 {
			observe(a, time.Duration(i)*time.Millisecond, "Commit", setRequest(path, fieldsWithLongText))
		}
		if got := fmt.Sprint(a.Findings()); !strings.Contains(got, "hot-document") {
			t.Errorf("%s: the findings are %s", path, got)
		}
		wantHidden(t, a, pieces...)
	}
}

func TestAHotDocumentsIDIsHiddenIfItMayBeASecret(t *testing.T) {
	t.Parallel()
	const token = "kQzXbWmTrLpVnHsGdFcJ"
	scatteredToken, _ := ids.Scatter(token)
	scatteredWord, _ := ids.Scatter("today")
	for id, want := range map[string]string{token: "*", scatteredToken: "*", "today": "today", scatteredWord: scatteredWord} {
		a := advisor.New(nil)
		for range 100 {
			observe(a, 0, "Commit", setRequest("sessions/"+id, nil))
		}
		if got := a.Findings(); len(got) != 1 || got[0].Place != "sessions/"+want+", writes" {
			t.Errorf("%s: the findings are %v", id, got)
		}
	}
}
