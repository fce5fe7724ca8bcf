package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/internal/companion"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/subtree"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/queue"
)

type deleteCommand struct {
	rampFlags

	Path   path `arg:"" help:"A collection or a document, such as users or users/ada."`
	DryRun bool `help:"Count the documents, and delete nothing."`
}

type dryRunResult struct {
	Documents int  `json:"documents"`
	DryRun    bool `json:"dryRun"`
	// Paths, for a delete, says where the documents are. The first is the command's own
	// path, and any others are where a queue keeps documents beside it.
	Paths []pathCount `json:"paths,omitempty"`
}

type pathCount struct {
	Path      string `json:"path"`
	Documents int    `json:"documents"`
}

type deleteResult struct {
	Deleted int `json:"deleted"`
}

func (c *deleteCommand) Run(ctx context.Context, s *session) error {
	client, err := s.connect(ctx, c.rampFlags)
	if err != nil {
		return err
	}
	plan, err := c.count(ctx, s, client)
	if err != nil {
		return fmt.Errorf("counting the documents: %w", err)
	}
	if err := noteMigrations(ctx, s, c.Path); err != nil {
		return err
	}
	switch {
	case c.DryRun:
		return s.printf(plan, "Would delete %s in %s.", describeDelete(plan), s.target())
	case plan.Documents == 0:
		return s.printf(deleteResult{}, "There is nothing at or under %s in %s.", c.Path, s.target())
	}
	if err := s.confirm(ctx, "delete "+describeDelete(plan)); err != nil {
		return err
	}

	bar := s.startProgress("deleting", plan.Documents)
	deleted, err := c.delete(ctx, client, plan.Paths[1:], &bulk.Options{Progress: func(p bulk.Progress) { bar.set(p.Succeeded + p.Failed) }})
	bar.clear()
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted; run the delete again to finish it")
	}
	return errors.Join(err, s.printf(deleteResult{deleted}, "Deleted %s in %s.", counted(deleted, "document"), s.target()))
}

// describeDelete names every path at which documents are to be deleted.
func describeDelete(plan dryRunResult) string {
	own := plan.Paths[0]
	if len(plan.Paths) == 1 {
		return fmt.Sprintf("%s at and under %s", counted(own.Documents, "document"), own.Path)
	}
	var parts []string
	for _, p := range plan.Paths {
		parts = append(parts, fmt.Sprintf("%d at and under %s", p.Documents, p.Path))
	}
	return fmt.Sprintf("%s of a queue (%s)", counted(plan.Documents, "document"), strings.Join(parts, ", "))
}

// delete goes beyond the command's own path only if companions were named in the question.
func (c *deleteCommand) delete(ctx context.Context, client *firestorex.Client, companions []pathCount, opts *bulk.Options) (int, error) {
	switch name := string(c.Path); {
	case c.Path.isCollection() && len(companions) > 0:
		return queue.Delete(ctx, client, client.Collection(name), opts)
	case c.Path.isCollection():
		return bulk.DeleteCollection(ctx, client, client.Collection(name), opts)
	}
	deleted, err := bulk.DeleteDocument(ctx, client, client.Doc(string(c.Path)), opts)
	if err == nil && len(companions) > 0 { // an item's only companion is its wait record
		if _, err = client.Doc(companions[0].Path).Delete(ctx); err == nil {
			deleted++
		}
	}
	return deleted, err
}

// count returns what the command would delete now.
func (c *deleteCommand) count(ctx context.Context, s *session, client *firestorex.Client) (dryRunResult, error) {
	plan := dryRunResult{DryRun: true, Paths: []pathCount{{Path: string(c.Path)}}}
	inner, err := core.Of(client)
	if err != nil {
		return plan, err
	}
	bar := s.startProgress("counting", unknownTotal)
	defer bar.clear()
	add := func(documents int) {
		plan.Paths[len(plan.Paths)-1].Documents += documents
		plan.Documents += documents
		bar.set(plan.Documents)
	}

	name := inner.Name(string(c.Path))
	documents := subtree.Collection(name)
	if !c.Path.isCollection() {
		documents = subtree.Below(name)
		root, err := inner.GetOne(ctx, name, &core.ReadOptions{Mask: &pb.DocumentMask{}})
		if err != nil {
			return plan, err
		}
		if root.Doc != nil {
			add(1)
		}
	}
	const namesPerPage = 5000
	for names, err := range documents.Names(ctx, inner, namesPerPage) {
		if err != nil {
			return plan, err
		}
		add(len(names))
	}

	places, err := companion.Find(ctx, inner, name, time.Time{})
	for _, place := range places {
		plan.Paths = append(plan.Paths, pathCount{Path: wire.Relative(place.Name)})
		for page, err := range place.Scan(ctx, inner, nil) {
			if err != nil {
				return plan, err
			}
			add(len(page.Docs))
		}
	}
	return plan, err
}
