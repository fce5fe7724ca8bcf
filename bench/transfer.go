package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/firestorex/firestorex/bench/harness"
	"github.com/firestorex/firestorex/transfer"
)

func init() {
	harness.Register(harness.Table{Name: "transfer", Title: "Export and import", Run: exportAndImport,
		Note: "Documents of 100 bytes go to a file, and from there into another database with the ramp opened. " +
			"The embedded server is in another process, so the heap is the client's: the most that was live, " +
			"above what was live before, in samples taken every 2% of the way. The times include the sampling."})
}

// A heapWatch samples the live heap as a job of known size goes on.
type heapWatch struct {
	total, next   int
	base          float64
	early, latest float64 // the most added in the first quarter, and after it
}

func watchHeap(total int) *heapWatch { return &heapWatch{total: total, base: liveHeap()} }

func (h *heapWatch) sample(done int) {
	if done < h.next {
		return
	}
	h.next = done + h.total/50
	if added := liveHeap() - h.base; done <= h.total/4 {
		h.early = max(h.early, added)
	} else {
		h.latest = max(h.latest, added)
	}
}

// report bounds the heap and not its growth, since how full the writer's buffer is
// at each sample varies by megabytes.
func (h *heapWatch) report(b *harness.B, job string, took time.Duration) {
	b.Figure(fmt.Sprintf("%s of %s documents", job, harness.Number(float64(h.total))), harness.Seconds(took.Seconds()), "", "", "", true)
	b.Figure(job+", most heap after the first quarter", harness.Bytes(h.latest), "in the first quarter", harness.Bytes(h.early),
		"under 10 MB in both", max(h.early, h.latest) < 10e6)
}

func exportAndImport(b *harness.B) {
	n := b.Size(100_000, 10_000)
	env := b.Remote()
	source := env.NewClient(openedRamp)
	b.Check(writeItems(b.Ctx, source, "items", n, nil))
	config := openedRamp
	config.DatabaseID = "copy"
	target := env.NewClient(config)

	file, err := os.CreateTemp("", "export-*.jsonl")
	b.Check(err)
	b.Cleanup(func() { file.Close(); os.Remove(file.Name()) })
	original, copied := sha256.New(), sha256.New()

	heap, start := watchHeap(n), time.Now()
	exported, err := transfer.Export(b.Ctx, source, io.MultiWriter(file, original), []string{"items"},
		&transfer.ExportOptions{Progress: func(s transfer.ExportStats) { heap.sample(s.Documents) }})
	b.Check(wantCount(exported.Documents, n, err))
	heap.report(b, "Export", time.Since(start))

	_, err = file.Seek(0, io.SeekStart)
	b.Check(err)
	heap, start = watchHeap(n), time.Now()
	imported, err := transfer.Import(b.Ctx, target, file, &transfer.ImportOptions{Progress: func(s transfer.ImportStats) { heap.sample(s.Written) }})
	b.Check(wantCount(imported.Written, n, err))
	heap.report(b, "Import", time.Since(start))

	_, err = transfer.Export(b.Ctx, target, copied, []string{"items"}, nil)
	b.Check(err)
	same := bytes.Equal(original.Sum(nil), copied.Sum(nil))
	b.Figure("An export of the copy has the same bytes", fmt.Sprint(same), "", "", "true", same)
}
