//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"kiln/internal/layout"
	"kiln/k3s"
)

// measure runs a program, and returns its time in seconds and its peak of memory in MB.
func measure(b *testing.B, name string, args ...string) (seconds, memory float64) {
	b.Helper()
	cmd, began := exec.Command(name, args...), time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("%s: %v\n%s", name, err, out)
	}
	return time.Since(began).Seconds(), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6
}

func report(b *testing.B, metrics map[string]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, value := range metrics {
		b.ReportMetric(value, unit)
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func sizeInMiB(b *testing.B, paths ...string) (size float64) {
	for _, path := range paths {
		check(b, filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() {
				size += float64(info.Size()) / (1 << 20)
			}
			return err
		}))
	}
	return size
}

func (p project) build(b *testing.B, flags ...string) (seconds, memory float64) {
	b.Helper()
	return measure(b, kilnProgram(), append([]string{"build", "-f", p.spec, "-o", p.dir}, flags...)...)
}

// BenchmarkRebuild times a rebuild after a change of components beside its floor, which is to copy
// the root and take its SHA-256.
func BenchmarkRebuild(b *testing.B) {
	p := newProject(b)
	p.build(b, "--format", "raw,raw.zst")
	root, size, payload := extractRoot(b, p.image), p.inspect(b).RootSize, filepath.Join(p.dir, "payload")
	command(b, "dd", "if="+p.image, "of="+payload, "bs=4M", "iflag=skip_bytes,count_bytes",
		fmt.Sprint("skip=", layout.SlotStart), fmt.Sprint("count=", size))
	syscall.Sync()

	var floors, rebuilds, peaks []float64
	for round := range 5 {
		const copyAndHash = `cp --reflink=never "$1" "$1.copy" && openssl dgst -sha256 "$1.copy"`
		floor, _ := measure(b, "sh", "-c", copyAndHash, "sh", payload)
		check(b, os.Remove(payload+".copy"))
		command(b, "sed", "-i", []string{"s/, runtimes]/]/", "s/local-storage]/local-storage, runtimes]/"}[round%2], p.spec)
		rebuild, peak := p.build(b, "--offline")
		floors, rebuilds, peaks = append(floors, floor), append(rebuilds, rebuild), append(peaks, peak)
	}
	report(b, map[string]float64{
		"floor-s": median(floors), "rebuild-s": median(rebuilds),
		"floors": median(rebuilds) / median(floors), "peak-MB": slices.Max(peaks),
		"base-root-MiB": float64(size)/(1<<20) - sizeInMiB(b, root+k3s.K3s.BinDir, root+layout.ImagesDir),
		"raw.zst-MiB":   sizeInMiB(b, p.image+".zst"),
	})
}

// BenchmarkNoPackagesCached times kiln and mkosi, each fetching and installing the same Debian packages.
func BenchmarkNoPackagesCached(b *testing.B) {
	root := extractRoot(b, quickstart(b, "vm-amd64"))
	useCacheOf(b, "go", "image")
	p := newProject(b)
	own, ownPeak := p.build(b)

	var packages []string
	for _, item := range p.inspect(b).Items {
		if item.Kind == "package" {
			packages = append(packages, item.Name)
		}
	}
	tools := b.TempDir()
	command(b, "testdata/mkosi", "prepare", tools, strings.Join(packages, ","), root+k3s.K3s.BinDir, root+layout.ImagesDir)
	syscall.Sync()
	peer, peerPeak := measure(b, "testdata/mkosi", "build", tools)
	report(b, map[string]float64{
		"kiln-s": own, "mkosi-s": peer, "of-mkosi": own / peer, "kiln-peak-MB": ownPeak, "mkosi-peak-MB": peerPeak,
	})
}
