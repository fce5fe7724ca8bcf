package main

import (
	"context"
	"errors"
	"fmt"

	pb "cloud.google.com/go/firestore/apiv1/firestorepb"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/bulk"
	"github.com/firestorex/firestorex/internal/core"
	"github.com/firestorex/firestorex/internal/subtree"
)

type deleteCommand struct {
	rampFlags

	Path   path `arg:"" help:"A collection or a document, such as users or users/ada."`
	DryRun bool `help:"Count the documents, and delete nothing."`
}

type dryRunResult struct {
	Documents int  `json:"documents"`
	DryRun    bool `json:"dryRun"`
}

type deleteResult struct {
	Deleted int `json:"deleted"`
}

func (c *deleteCommand) Run(ctx context.Context, s *session) error {
	client, err := s.connect(ctx, c.rampFlags)
	if err != nil {
		return err
	}
	total, err := c.count(ctx, s, client)
	if err != nil {
		return fmt.Errorf("counting the documents: %w", err)
	}
	what := fmt.Sprintf("%s at and under %s", counted(total, "document"), c.Path)
	switch {
	case c.DryRun:
		return s.printf(dryRunResult{total, true}, "Would delete %s in %s.", what, s.target())
	case total == 0:
		return s.printf(deleteResult{}, "There is nothing at or under %s in %s.", c.Path, s.target())
	}
	if err := s.confirm(ctx, "delete "+what); err != nil {
		return err
	}

	bar := s.startProgress("deleting", total)
	opts := &bulk.Options{Progress: func(p bulk.Progress) { bar.set(p.Succeeded + p.Failed) }}
	var deleted int
	if c.Path.isCollection() {
		deleted, err = bulk.DeleteCollection(ctx, client, client.Collection(string(c.Path)), opts)
	} else {
		deleted, err = bulk.DeleteDocument(ctx, client, client.Doc(string(c.Path)), opts)
	}
	bar.clear()
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted; run the delete again to finish it")
	}
	return errors.Join(err, s.printf(deleteResult{deleted}, "Deleted %s in %s.", counted(deleted, "document"), s.target()))
}

// count returns how many documents the command would delete now.
func (c *deleteCommand) count(ctx context.Context, s *session, client *firestorex.Client) (total int, err error) {
	inner, err := core.Of(client)
	if err != nil {
		return 0, err
	}
	name := inner.Name(string(c.Path))
	documents := subtree.Collection(name)
	if !c.Path.isCollection() {
		documents = subtree.Below(name)
		root, err := inner.GetOne(ctx, name, &core.ReadOptions{Mask: &pb.DocumentMask{}})
		if err != nil {
			return 0, err
		}
		if root.Doc != nil {
			total++
		}
	}
	bar := s.startProgress("counting", unknownTotal)
	defer bar.clear()
	const namesPerPage = 5000
	for names, err := range documents.Names(ctx, inner, namesPerPage) {
		if err != nil {
			return 0, err
		}
		total += len(names)
		bar.set(total)
	}
	return total, nil
}
