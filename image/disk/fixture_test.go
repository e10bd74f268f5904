package disk

import (
	"bytes"
	"crypto/sha256"
	"debug/pe"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"kiln/boards"
	"kiln/image/root/rootfs"
	"kiln/image/root/tree"
	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/internal/manifest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	cmd := exec.Command(name, args...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = append(os.Environ(), "LC_ALL=C.UTF-8"), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", name, args, err, out, &stderr)
	}
	return string(out)
}

func wantText(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%.3000s", want, text)
		}
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

// efiProgram returns a PE file with one section, followed by what stands for a signature.
func efiProgram(t *testing.T, arch string) []byte {
	t.Helper()
	head := make([]byte, 0x80)
	copy(head, "MZ")
	copy(head[56:], "ARM\x64")
	head[0x3c] = 0x80
	machine := map[string]uint16{"amd64": pe.IMAGE_FILE_MACHINE_AMD64, "arm64": pe.IMAGE_FILE_MACHINE_ARM64}[arch]
	optional := pe.OptionalHeader64{
		Magic: 0x20b, SectionAlignment: 4096, FileAlignment: 512, SizeOfHeaders: 1024, SizeOfImage: 8192,
		NumberOfRvaAndSizes: 16,
	}
	optional.DataDirectory[pe.IMAGE_DIRECTORY_ENTRY_SECURITY] = pe.DataDirectory{VirtualAddress: 1536, Size: 9}
	head = append(head, "PE\x00\x00"...)
	for _, part := range []any{
		pe.FileHeader{Machine: machine, NumberOfSections: 1, SizeOfOptionalHeader: uint16(binary.Size(optional))}, optional,
		pe.SectionHeader32{
			Name: [8]byte{'.', 't'}, VirtualSize: 100, VirtualAddress: 4096, SizeOfRawData: 512, PointerToRawData: 1024,
		},
	} {
		var err error
		head, err = binary.Append(head, le, part)
		must(t, err)
	}
	return slices.Concat(head, make([]byte, 1024-len(head)), noise(512), []byte("signature"))
}

func file(name string, data []byte) tree.Entry {
	return tree.File(name, 0o644, tree.Bytes(data), "test")
}

func treeOf(t *testing.T, entries ...tree.Entry) *tree.Tree {
	t.Helper()
	root := tree.New()
	must(t, root.Add(entries...))
	return root
}

func newInput(t *testing.T, arch string) Input {
	t.Helper()
	date := time.Date(2026, 3, 4, 5, 6, 8, 0, time.UTC)
	m := &manifest.Manifest{Format: 1, Name: "edge", Version: "1.2.3", Arch: arch, Kernel: "6.12.1", Date: date}
	text, err := json.Marshal(m)
	must(t, err)
	root := treeOf(t, file(layout.ManifestFile, text), tree.Symlink("/bin", "usr/bin", "test"),
		tree.Dir("/tmp", fs.ModeSticky|0o777, "test"),
		tree.Entry{
			Path: "/usr/bin/sudo", Mode: fs.ModeSetuid | 0o755, UID: 70000, GID: 42, Content: tree.Bytes(noise(3<<20 + 1)),
		})
	for i := range 300 { // enough for a folder of several blocks, with sizes around one block
		must(t, root.Add(file(fmt.Sprintf("/many/+a file with a long name %d", i), noise(i*16))))
	}
	return Input{
		Manifest: m,
		Board: boards.Board{
			Name: "test", Arch: arch, Family: boards.FamilyUEFI, Consoles: []string{"ttyS0"}, Args: []string{"a=board"},
		},
		Result: rootfs.Result{
			Root:   root,
			Kernel: tree.Bytes(append(efiProgram(t, arch), noise(100001)...)),
			Stub:   tree.Bytes(efiProgram(t, arch)), Loader: tree.Text("loader"),
			Initramfs: treeOf(t, file("/init", []byte("the init")),
				file("/kernel/x86/microcode/GenuineIntel.bin", []byte("the microcode"))),
		},
		Args: []string{"a=spec"},
	}
}

func create(t *testing.T) *os.File {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func writeImage(t *testing.T, in Input) (f *os.File, rootHash string) {
	t.Helper()
	f = create(t)
	rootHash, err := Write(t.Context(), f, in)
	must(t, err)
	return f, rootHash
}

func sizeOf(t *testing.T, f *os.File) int64 {
	t.Helper()
	info, err := f.Stat()
	must(t, err)
	return info.Size()
}

func partitionOf(t *testing.T, f *os.File, name string) *gpt.Partition {
	t.Helper()
	_, p, err := findPartition(f, sizeOf(t, f), name)
	must(t, err)
	return p
}

// extract copies a partition to a file. Past its first 8 MiB, the test's partitions hold only zeros.
func extract(t *testing.T, f *os.File, name string) string {
	t.Helper()
	p, out := partitionOf(t, f, name), create(t)
	_, err := io.Copy(out, io.NewSectionReader(f, p.Start, min(p.Size, 8<<20)))
	must(t, err)
	must(t, out.Truncate(p.Size))
	return out.Name()
}

// checkFAT has fsck.vfat judge a volume. It says more than its name and a count only if it objects.
func checkFAT(t *testing.T, volume string) {
	t.Helper()
	if out := run(t, "fsck.vfat", "-n", volume); strings.Count(out, "\n") != 2 {
		t.Errorf("fsck.vfat objects:\n%s", out)
	}
}

func fatFile(t *testing.T, volume, name string) string {
	t.Helper()
	return run(t, "mtype", "-i", volume, "::"+name)
}

func sections(t *testing.T, program string) map[string]string {
	t.Helper()
	f, err := pe.NewFile(strings.NewReader(program))
	must(t, err)
	header, found, end := f.OptionalHeader.(*pe.OptionalHeader64), map[string]string{}, uint32(0)
	for _, s := range f.Sections {
		data, err := s.Data()
		must(t, err)
		if s.VirtualAddress < end || s.VirtualAddress%header.SectionAlignment != 0 || s.Offset%header.FileAlignment != 0 {
			t.Errorf("the section %+v is misplaced", s.SectionHeader)
		}
		found[s.Name], end = string(data[:s.VirtualSize]), s.VirtualAddress+s.VirtualSize
	}
	if header.SizeOfImage < end || header.DataDirectory[pe.IMAGE_DIRECTORY_ENTRY_SECURITY].Size != 0 {
		t.Errorf("the header does not fit the sections: %+v", header)
	}
	return found
}

func digestOf(t *testing.T, f *os.File, start, size int64) string {
	t.Helper()
	h := sha256.New()
	_, err := io.Copy(h, io.NewSectionReader(f, start, size))
	must(t, err)
	return fmt.Sprintf("%x", h.Sum(nil))
}
