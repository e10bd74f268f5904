//go:build linux

package boot

import (
	"bytes"
	"testing"

	"kiln/internal/gpt"
	"kiln/internal/layout"
)

const secret = "a token"

// plant writes a secret at both ends and in the middle of a partition, and just outside it. The
// function that it returns counts those that are left.
func plant(d *diskFile, p *gpt.Partition) func() (inside, outside int) {
	n := int64(len(secret))
	in, out := []int64{p.Start, p.Start + p.Size/2, p.Start + p.Size - n}, []int64{p.Start - n, p.Start + p.Size}
	for _, at := range append(out, in...) {
		d.put(at, []byte(secret))
	}
	count := func(places []int64) (left int) {
		for _, at := range places {
			found := make([]byte, n)
			_, err := d.ReadAt(found, at)
			must(d.t, err)
			left += bytes.Count(found, []byte(secret))
		}
		return left
	}
	return func() (int, int) { return count(in), count(out) }
}

func TestAResetErasesTheStateAndNothingElseDoes(t *testing.T) {
	d := flashedDisk(t, 8*gib, "one")
	table := d.mustBoot(true)
	left := plant(d, table.Find(layout.StatePartition))
	erase := func(want int) {
		t.Helper()
		must(t, eraseIfReset(d.File, d.as("vda", d.cmdline.Root).table, t.Logf))
		if inside, outside := left(); inside != want || outside != 2 {
			t.Errorf("%d secrets are left in the state, want %d, and %d of 2 beside it", inside, want, outside)
		}
	}
	erase(3)
	must(t, markForReset(d, table))
	erase(0)

	d.mustBoot(true)
	plant(d, table.Find(layout.StatePartition))
	erase(3)
}

func TestOverwrite(t *testing.T) {
	d, p := blankDisk(t, 8*mib), &gpt.Partition{Start: mib, Size: 5*mib + 512}
	left, reached := plant(d, p), int64(0)
	must(t, overwrite(d, p, func(done int64) { reached = done }))
	if inside, outside := left(); inside != 0 || outside != 2 || reached != p.Size {
		t.Errorf("%d secrets are left inside and %d of 2 outside, after %d bytes", inside, outside, reached)
	}
}
