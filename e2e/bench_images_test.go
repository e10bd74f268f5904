//go:build e2e

package e2e

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// BenchmarkPreloadedImages times the first build with container images that the cache has not seen.
func BenchmarkPreloadedImages(b *testing.B) {
	quickstart(b, "vm-amd64")
	for _, gigabytes := range []int{1, 5} {
		b.Run(fmt.Sprint(gigabytes, "GB"), func(b *testing.B) {
			useCacheOf(b, "go", "image")
			p := newProject(b)
			p.build(b)
			without, _ := p.build(b)
			spec, err := os.ReadFile(p.spec)
			check(b, err)
			spec = append(spec, "disk: {slotSize: 8GiB}\nimages:\n"...)
			for i := range gigabytes {
				spec = fmt.Appendf(spec, "  - {name: example.com/bulk:%d, path: %q}\n", i, bulkImage(b, byte(i), 1e9))
			}
			check(b, os.WriteFile(p.spec, spec, 0o644))
			syscall.Sync()
			before := childrensProcessorTime(b)
			seconds, peak := p.build(b)
			report(b, map[string]float64{
				"processor-s": childrensProcessorTime(b) - before, "build-s": seconds, "peak-MB": peak,
				"s/root-GB": seconds / float64(p.inspect(b).RootSize) * 1e9, "s/added-GB": (seconds - without) / float64(gigabytes),
			})
		})
	}
}

func childrensProcessorTime(b *testing.B) (seconds float64) {
	var usage syscall.Rusage
	check(b, syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

// bulkImage writes an OCI layout with one layer of random bytes. It streams them, because a child's
// peak of memory starts at its parent's.
func bulkImage(b *testing.B, seed byte, size int64) string {
	dir := b.TempDir()
	blobs := filepath.Join(dir, "blobs", "sha256")
	check(b, os.MkdirAll(blobs, 0o755))
	put := func(kind string, write func(io.Writer) error) (digest, descriptor string) {
		f, err := os.Create(filepath.Join(blobs, "new"))
		check(b, err)
		defer f.Close()
		sum := sha256.New()
		check(b, write(io.MultiWriter(f, sum)))
		length, err := f.Seek(0, io.SeekCurrent)
		check(b, err)
		check(b, os.Rename(f.Name(), fmt.Sprintf("%s/%x", blobs, sum.Sum(nil))))
		digest = fmt.Sprintf("sha256:%x", sum.Sum(nil))
		return digest, fmt.Sprintf(`{"mediaType":"application/vnd.oci.image.%s","digest":%q,"size":%d}`, kind, digest, length)
	}
	text := func(format string, args ...any) func(io.Writer) error {
		return func(w io.Writer) error { _, err := fmt.Fprintf(w, format, args...); return err }
	}
	content, layer := put("layer.v1.tar", func(w io.Writer) error {
		archive := tar.NewWriter(w)
		check(b, archive.WriteHeader(&tar.Header{Name: "bulk", Mode: 0o644, Size: size}))
		_, err := io.CopyN(archive, rand.NewChaCha8([32]byte{seed}), size)
		check(b, err)
		return archive.Close()
	})
	const configJSON = `{"os":"linux","architecture":"amd64","rootfs":{"type":"layers","diff_ids":[%q]}}`
	_, config := put("config.v1+json", text(configJSON, content))
	_, manifest := put("manifest.v1+json", text(`{"schemaVersion":2,"config":%s,"layers":[%s]}`, config, layer))
	writeFiles(b, dir, map[string]string{"index.json": fmt.Sprintf(`{"schemaVersion":2,"manifests":[%s]}`, manifest)})
	return dir
}
