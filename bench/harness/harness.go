// Package harness runs benchmark scenarios and reports them as Markdown tables.
//
// A scenario registers a [Table], opens an [Env], and compares contenders on it:
//
//	func init() { harness.Register(harness.Table{Name: "gets", Title: "Gets", Run: gets}) }
//
//	func gets(b *harness.B) {
//		env := b.Emulator(20 * time.Millisecond)
//		env.Seed("items", 1, 100)
//		get := func(c *firestore.Client) harness.Op {
//			return func(ctx context.Context, _ int) error {
//				return harness.Err(c.Doc("items/" + harness.ID(0)).Get(ctx))
//			}
//		}
//		b.Compare(harness.Row{Name: "Get", Env: env, Least: 1, Target: harness.NoSlower},
//			harness.Ours(get(env.Client.Client)),
//			harness.Rival("official", get(env.Official)))
//	}
//
// A table that docs/reference/benchmarks.md lacks is added at its end.
package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"slices"
	"syscall"
	"time"
)

// A Table is a scenario and the table that it fills.
type Table struct {
	Name  string // selects it on the command line and marks it in the document
	Title string
	Note  string // what a reader must know about the work and the opponents
	Run   func(*B)
}

var tables []Table

// Register adds a table. Call it from init.
func Register(t Table) { tables = append(tables, t) }

// B is a running scenario.
type B struct {
	// Ctx ends when the run is interrupted.
	Ctx context.Context
	// Quick is set when the run only checks that the scenario works.
	Quick bool

	rows     *regexp.Regexp
	emulator *emulator
	lines    []line
	cleanups []func()
}

// Size returns full, or quick in a quick run.
func (b *B) Size(full, quick int) int {
	if b.Quick {
		return quick
	}
	return full
}

// failure carries the error of [B.Check] up to runTable.
type failure struct{ error }

// Check ends the scenario if err is not nil. Call it on the scenario's goroutine.
func (b *B) Check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// Cleanup has f run when the scenario ends, last added first.
func (b *B) Cleanup(f func()) { b.cleanups = append(b.cleanups, f) }

// Err drops a result and keeps its error.
func Err[T any](_ T, err error) error { return err }

var (
	tableFlag   = flag.String("run", "", "run the tables whose names match this `pattern`")
	rowFlag     = flag.String("rows", "", "measure only the rows whose names match this `pattern`, and write nothing")
	quickFlag   = flag.Bool("quick", false, "run each row once at a small size, and write nothing")
	listFlag    = flag.Bool("list", false, "list the tables")
	outFlag     = flag.String("out", "../docs/reference/benchmarks.md", "the `file` whose tables to rewrite; empty for none")
	profileFlag = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
)

// Main runs the tables that the command line selects.
func Main() {
	log.SetFlags(0)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if os.Getenv(serveVariable) != "" {
		err = serve(os.Stdin, os.Stdout)
	} else {
		err = run(ctx)
	}
	stop()
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func run(ctx context.Context) error {
	names, tableErr := regexp.Compile(*tableFlag)
	rows, rowErr := regexp.Compile(*rowFlag)
	if err := errors.Join(tableErr, rowErr); err != nil {
		return err
	}
	chosen := slices.DeleteFunc(tables, func(t Table) bool { return !names.MatchString(t.Name) })
	if len(chosen) == 0 || flag.NArg() > 0 {
		return errors.New("no such table; -list shows them, and -run selects")
	}
	if *listFlag {
		for _, t := range chosen {
			fmt.Printf("%-20s %s\n", t.Name, t.Title)
		}
		return nil
	}
	if *profileFlag != "" {
		file, err := os.Create(*profileFlag)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	emu := findEmulator()
	defer emu.stop()
	var failed []error
	for _, t := range chosen {
		if err := report(&B{Ctx: ctx, Quick: *quickFlag, rows: rows, emulator: emu}, t); err != nil {
			log.Printf("%s failed: %v", t.Name, err)
			failed = append(failed, fmt.Errorf("%s: %w", t.Name, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(failed...)
}

// report runs a table, prints it, and stores it if its figures are complete.
func report(b *B, t Table) error {
	start := time.Now()
	if err := runTable(b, t); err != nil {
		return err
	}
	text := render(t, b.lines, machine())
	fmt.Println(text)
	log.Printf("%s took %v\n\n", t.Name, time.Since(start).Round(100*time.Millisecond))
	if b.Quick || *rowFlag != "" || *outFlag == "" {
		return nil
	}
	return store(*outFlag, t.Name, text)
}

func runTable(b *B, t Table) (err error) {
	defer func() {
		for _, f := range slices.Backward(b.cleanups) {
			f()
		}
		if r := recover(); r != nil {
			f, ok := r.(failure)
			if !ok {
				panic(r)
			}
			err = f.error
		}
	}()
	t.Run(b)
	return nil
}
