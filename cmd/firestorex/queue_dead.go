package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/firestorex/firestorex"
	"github.com/firestorex/firestorex/internal/sdk"
	"github.com/firestorex/firestorex/internal/wire"
	"github.com/firestorex/firestorex/queue"
)

type deadLetterCommands struct {
	List    deadListCommand    `cmd:"" help:"List dead letters."`
	Show    deadShowCommand    `cmd:"" help:"Show a dead letter with its item's fields."`
	Requeue deadRequeueCommand `cmd:"" help:"Put dead letters back in the queue."`
	Discard deadDiscardCommand `cmd:"" help:"Delete dead letters for good."`
}

type deadLetter struct {
	ID       string                     `json:"id"`
	Item     string                     `json:"item"`
	Time     time.Time                  `json:"time"`
	Attempts int                        `json:"attempts"`
	Error    string                     `json:"error"`
	Fields   map[string]json.RawMessage `json:"fields,omitzero"`
}

func describeLetter(l *queue.DeadLetter) deadLetter {
	return deadLetter{ID: l.ID, Item: wire.Relative(l.Item.Ref.Path), Time: l.Time, Attempts: l.Attempts, Error: l.Error}
}

type deadListCommand struct {
	queueArgument

	Limit uint `default:"1000" help:"The most letters to list, or 0 for all."`
}

func (c *deadListCommand) Run(ctx context.Context, s *session) error {
	q, err := c.open(ctx, s)
	if err != nil {
		return err
	}
	letters := []deadLetter{}
	for letter, err := range q.DeadLetters(ctx) {
		if err != nil {
			return err
		}
		if c.Limit > 0 && uint(len(letters)) == c.Limit {
			s.notef("There are more than these %d; --limit 0 lists all.", c.Limit)
			break
		}
		letters = append(letters, describeLetter(letter))
	}
	if len(letters) == 0 {
		if err := c.checkExists(ctx, s, q); err != nil {
			return err
		}
		return s.printf(letters, "There are no dead letters for %s in %s.", c.Collection, s.target())
	}
	slices.SortFunc(letters, func(a, b deadLetter) int { return a.Time.Compare(b.Time) })
	rows := []row{{"ID", "TIME", "ATTEMPTS", "ITEM", "ERROR"}}
	for _, l := range letters {
		rows = append(rows, row{l.ID, l.Time, l.Attempts, l.Item, fmt.Sprintf("%.100s", l.Error)})
	}
	return s.print(letters, rows...)
}

type deadShowCommand struct {
	queueArgument

	ID string `arg:"" help:"The letter's ID, as listed."`
}

func (c *deadShowCommand) Run(ctx context.Context, s *session) error {
	q, err := c.open(ctx, s)
	if err != nil {
		return err
	}
	stored, err := q.DeadLetter(ctx, c.ID)
	if err != nil {
		return err
	}
	l := describeLetter(stored)
	l.Fields = map[string]json.RawMessage{}
	for name, value := range sdk.Document(stored.Item).GetFields() {
		text, err := protojson.Marshal(value)
		if err != nil {
			return err
		}
		if l.Fields[name], err = json.Marshal(json.RawMessage(text)); err != nil { // without protojson's random spaces
			return err
		}
	}
	rows := []row{{"ID", l.ID}, {"Item", l.Item}, {"Time", l.Time}, {"Attempts", l.Attempts}, {"Error", l.Error}, {}, {"FIELD", "VALUE"}}
	for _, name := range slices.Sorted(maps.Keys(l.Fields)) {
		rows = append(rows, row{name, string(l.Fields[name])})
	}
	return s.print(l, rows...)
}

// letterArguments choose the dead letters that a command acts on.
type letterArguments struct {
	queueArgument

	IDs []string `arg:"" optional:"" name:"id" help:"The letters' IDs, as listed."`
	All bool     `help:"Every dead letter that there is now."`
}

func (a *letterArguments) Validate() error {
	if a.All == (len(a.IDs) > 0) {
		return errors.New("give either the IDs of dead letters or --all")
	}
	return nil
}

// choose returns the IDs of the letters, each of which it has seen to exist. They
// are fixed before any is touched, so a letter that arrives later is not discarded
// unseen, and an item that dies again is not requeued for ever.
func (a *letterArguments) choose(ctx context.Context, s *session) (*queue.Queue, []string, error) {
	q, err := a.open(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	chosen := slices.Compact(slices.Sorted(slices.Values(a.IDs)))
	for _, id := range chosen {
		if _, err := q.DeadLetter(ctx, id); err != nil {
			return nil, nil, fmt.Errorf("nothing was changed: dead letter %s: %w", id, err)
		}
	}
	if a.All {
		for letter, err := range q.DeadLetters(ctx) {
			if err != nil {
				return nil, nil, err
			}
			chosen = append(chosen, letter.ID)
		}
	}
	if len(chosen) == 0 {
		err = a.checkExists(ctx, s, q)
	}
	return q, chosen, err
}

type deadRequeueCommand struct{ letterArguments }

func (c *deadRequeueCommand) Run(ctx context.Context, s *session) error {
	q, chosen, err := c.choose(ctx, s)
	if err != nil {
		return err
	}
	done, err := forEachLetter(ctx, s, "requeueing", chosen, q.Requeue)
	return errors.Join(err, s.printf(map[string]int{"requeued": done}, "Requeued %s in %s.", counted(done, "dead letter"), s.target()))
}

type deadDiscardCommand struct{ letterArguments }

func (c *deadDiscardCommand) Run(ctx context.Context, s *session) error {
	q, chosen, err := c.choose(ctx, s)
	if err != nil {
		return err
	}
	if len(chosen) > 0 {
		if err := s.confirm(ctx, fmt.Sprintf("discard %s of %s", counted(len(chosen), "dead letter"), c.Collection)); err != nil {
			return err
		}
	}
	done, err := forEachLetter(ctx, s, "discarding", chosen, q.Discard)
	return errors.Join(err, s.printf(map[string]int{"discarded": done}, "Discarded %s in %s.", counted(done, "dead letter"), s.target()))
}

// lettersAtOnce keeps the writes within what a cold collection takes.
const lettersAtOnce = 8

// forEachLetter calls act for each ID, and returns how many calls succeeded. It goes
// on past a letter that is gone or whose item's place is taken, and starts no more
// after any other failure.
func forEachLetter(ctx context.Context, s *session, activity string, chosen []string, act func(context.Context, string) error) (done int, err error) {
	bar := s.startProgress(activity, len(chosen))
	defer bar.clear()
	var mu sync.Mutex
	calls, proceeding := errgroup.WithContext(ctx)
	calls.SetLimit(lettersAtOnce)
	for _, id := range chosen {
		if proceeding.Err() != nil {
			break
		}
		calls.Go(func() error {
			err := act(ctx, id) // under ctx, so that another's failure leaves no write in doubt
			mu.Lock()
			defer mu.Unlock()
			bar.add()
			switch {
			case err == nil:
				done++
			case errors.Is(err, firestorex.ErrNotFound) || errors.Is(err, firestorex.ErrConflict):
				bar.clear()
				s.notef("dead letter %s: %v", id, err)
			default:
				return fmt.Errorf("dead letter %s: %w", id, err)
			}
			return nil
		})
	}
	if err = calls.Wait(); done < len(chosen) {
		err = errors.Join(fmt.Errorf("%s failed for %d of %d", activity, len(chosen)-done, len(chosen)), err)
	}
	return done, err
}
