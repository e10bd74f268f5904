package verity

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// The sizes lie on both sides of each point where the tree gains a level.
func TestVeritysetupAcceptsTheTree(t *testing.T) {
	for _, blocks := range []int64{2, 128, 129, 700, 128 * 128, 128*128 + 1} {
		t.Run(fmt.Sprint(blocks), func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			f, err := os.Create(filepath.Join(t.TempDir(), "slot"))
			must(err)
			defer f.Close()
			_, err = io.CopyN(f, rand.NewChaCha8([32]byte{}), min(blocks, 700)*BlockSize)
			must(err)
			must(f.Truncate(blocks * BlockSize))
			v, err := Append(t.Context(), f, f, blocks)
			must(err)
			offset := fmt.Sprint("--hash-offset=", v.HashOffset())
			verify := exec.Command("veritysetup", "verify", offset, f.Name(), f.Name(), v.RootHash)
			if out, err := verify.CombinedOutput(); err != nil {
				t.Fatalf("veritysetup: %v\n%s", err, out)
			}
			if end, _ := f.Seek(0, io.SeekEnd); end != v.Size() {
				t.Errorf("Size is %d and the file has %d bytes", v.Size(), end)
			}
			if found, err := Identify(f, blocks); found != v {
				t.Errorf("Identify gives %v, %v; want %v", found, err, v)
			}
			must(v.Check(t.Context(), f))
			_, err = f.WriteAt([]byte("junk"), []int64{5000, v.Size() - 4}[blocks%2])
			must(err)
			if v.Check(t.Context(), f) == nil {
				t.Error("Check passes a damaged volume")
			}
		})
	}
}
