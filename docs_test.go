package firestorex_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	goBlock      = regexp.MustCompile("(?s)```go\n(.*?)```")
	anyBlock     = regexp.MustCompile("(?s)```.*?```")
	inlineCode   = regexp.MustCompile("`[^`\n]*`")
	relativeLink = regexp.MustCompile(`\]\(([^):#]*)(?:#([^):]*))?\)`)
	heading      = regexp.MustCompile(`(?m)^#+ +(.*?) *$`)
	notInAnchor  = regexp.MustCompile(`[^\pL\pN _-]`)
	spaces       = strings.NewReplacer(" ", "", "\t", "")
)

// filesEndingIn returns the text of the repository's files by path.
func filesEndingIn(t *testing.T, suffix string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS("."), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, suffix) {
			return err
		}
		text, err := os.ReadFile(name)
		files[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d %s files; %v", len(files), suffix, err)
	}
	return files
}

func TestCodeInDocsIsCompiled(t *testing.T) {
	t.Parallel()
	var compiled strings.Builder
	for _, source := range filesEndingIn(t, ".go") {
		compiled.WriteString(spaces.Replace(source))
	}
	for name, page := range filesEndingIn(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(page, -1) {
			if !strings.Contains(compiled.String(), "\n"+spaces.Replace(block[1])) {
				t.Errorf("%s has code that no Go file has:\n%s", name, block[1])
			}
		}
	}
}

// A docLink leads from a page to a file of the repository, and perhaps to a heading in it.
type docLink struct{ file, anchor string }

func linksIn(name, page string) []docLink {
	var links []docLink
	prose := inlineCode.ReplaceAllString(anyBlock.ReplaceAllString(page, ""), "")
	for _, match := range relativeLink.FindAllStringSubmatch(prose, -1) {
		file := name
		if match[1] != "" {
			file = path.Join(path.Dir(name), match[1])
		}
		links = append(links, docLink{file, match[2]})
	}
	return links
}

// anchorsIn returns the anchors that GitHub gives to a page's headings.
func anchorsIn(page string) map[string]bool {
	anchors := map[string]bool{}
	for _, match := range heading.FindAllStringSubmatch(anyBlock.ReplaceAllString(page, ""), -1) {
		base := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		anchor := base
		for n := 1; anchors[anchor]; n++ { // a repeated heading is numbered
			anchor = fmt.Sprint(base, "-", n)
		}
		anchors[anchor] = true
	}
	return anchors
}

func TestLinksInDocsLeadSomewhere(t *testing.T) {
	t.Parallel()
	pages := filesEndingIn(t, ".md")
	for name, page := range pages {
		for _, to := range linksIn(name, page) {
			if _, err := os.Stat(to.file); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if to.anchor != "" && !anchorsIn(pages[to.file])[to.anchor] {
				t.Errorf("%s: %s has no heading #%s", name, to.file, to.anchor)
			}
		}
	}
}

func TestREADMEListsEveryPage(t *testing.T) {
	t.Parallel()
	pages := filesEndingIn(t, ".md")
	_, manual, _ := strings.Cut(pages["README.md"], "\n## Manual\n")
	listed := linksIn("README.md", manual)
	for name := range pages {
		if strings.HasPrefix(name, "docs/") && !slices.Contains(listed, docLink{file: name}) {
			t.Errorf("the README's section \"Manual\" does not list %s", name)
		}
	}
}
