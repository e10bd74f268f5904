//go:build linux

package upgrade

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"debug/pe"
	"encoding/binary"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"kiln/internal/efivar"
	"kiln/internal/layout"
	"kiln/internal/update"
	"kiln/internal/verity"
	"kiln/k3s"
	"kiln/overlay/boot/bootpart"
)

const (
	uefi, bios, uBoot, pi = "uefi", "bios", "u-boot", layout.FamilyRaspberryPi
	// Under Secure Boot the stub drops an entry's options. This U-Boot also hides the loader's variables.
	secureUEFI, secureUBoot = "secure-uefi", "secure-u-boot"
	slotSize                = 2 << 20
	trialEntry              = "boot/loader/entries/kiln-trial.conf"
)

var (
	families = []string{uefi, bios, uBoot, pi, secureUEFI, secureUBoot}
	testKey  = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

// image is a small stand-in for a built image.
type image struct {
	update.Summary
	root  []byte
	files []update.File
}

type discard struct{}

func (discard) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }

// newImage returns the image with a number. Later ones are smaller, so that old hash trees would stay.
func newImage(t *testing.T, family string, number int, k3sVersion string) image {
	blocks := int64(200 - 20*number)
	root := make([]byte, blocks*verity.BlockSize)
	_, _ = mathrand.NewChaCha8([32]byte{}).Read(root)
	_, _ = mathrand.NewChaCha8([32]byte{byte(number)}).Read(root[:len(root)/2])
	binary.LittleEndian.PutUint32(root[1024:], 0xe0f5e1e2)
	binary.LittleEndian.PutUint32(root[1060:], uint32(blocks))
	volume, err := verity.Append(t.Context(), discard{}, bytes.NewReader(root), blocks)
	must(t, err)
	version, entry := fmt.Sprintf("%d.0.0", number), layout.EntryName(volume.RootHash)
	cmdline := strings.Join(layout.Cmdline{Root: volume}.Args(), " ")
	files := map[string]string{layout.UKIPath(entry): uki(t, cmdline), layout.LoaderConfig: "default " + entry + ".efi\n"}
	if family == pi {
		config := "os_prefix=" + entry + "/\nimage=" + version + "\n"
		files = map[string]string{
			entry + "/cmdline.txt": cmdline + "\n", entry + "/kernel8.img": version,
			entry + "/config.txt": config, "config.txt": config,
		}
	}
	files["firmware"] = version
	i := image{root: root, Summary: update.Summary{
		Name: "edge", Version: version, Board: family, K3s: k3sVersion, RootHash: volume.RootHash, RootBlocks: blocks,
		BIOS: true,
	}}
	for path, text := range files {
		i.files = append(i.files, update.File{Path: path, Data: []byte(text)})
	}
	return i
}

// uki returns a PE file with a command line and nothing else.
func uki(t *testing.T, cmdline string) string {
	var b bytes.Buffer
	must(t, errors.Join(
		binary.Write(&b, binary.LittleEndian, pe.FileHeader{Machine: pe.IMAGE_FILE_MACHINE_AMD64, NumberOfSections: 1}),
		binary.Write(&b, binary.LittleEndian, pe.SectionHeader32{
			Name: [8]byte([]byte(".cmdline")), SizeOfRawData: uint32(len(cmdline)), PointerToRawData: 60,
		}),
	))
	return b.String() + cmdline
}

func (i image) update(t *testing.T, key ed25519.PrivateKey) *update.Update {
	return i.updateThrough(t, key, func(s update.Source) update.Source { return s })
}

// file writes the image's update, and returns its path.
func (i image) file(t *testing.T, key ed25519.PrivateKey) string {
	out, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	err = update.Write(t.Context(), out, update.Input{
		Description: update.Description{Summary: i.Summary}, Root: bytes.NewReader(i.root), Files: i.files, Key: key,
	})
	must(t, errors.Join(err, out.Close()))
	return out.Name()
}

func (i image) updateThrough(
	t *testing.T, key ed25519.PrivateKey, way func(update.Source) update.Source,
) *update.Update {
	archive, err := update.OpenArchive(i.file(t, key))
	must(t, err)
	t.Cleanup(func() { must(t, archive.Close()) })
	catalog, err := update.Open(t.Context(), way(archive))
	must(t, err)
	u, err := catalog.Get(t.Context(), i.Board)
	must(t, err)
	return u
}

// machine is a node's storage as files: its slots, boot partition, UEFI variables and state.
type machine struct {
	t      *testing.T
	dir    string
	images []image
	// bios is the firmware's setting, which a test may change between boots.
	bios bool
	step func(what string)
	// init is what the last boot's init has found.
	init bootpart.Start
}

func flash(t *testing.T, images ...image) *machine {
	m, first := &machine{t: t, dir: t.TempDir(), images: images}, images[0]
	for _, f := range first.files {
		m.write("boot/"+f.Path, string(f.Data))
	}
	m.bios = first.Board == bios
	m.write("state/data", "kept")
	if first.Board == uefi || first.Board == secureUEFI {
		m.write("variables/other", "")
	}
	m.write("a", string(first.root))
	m.write("b", "")
	slot, err := os.OpenFile(m.path("a"), os.O_RDWR, 0)
	must(t, err)
	_, err = verity.Append(t.Context(), slot, slot, first.RootBlocks)
	must(t, errors.Join(err, slot.Close(), os.Truncate(m.path("a"), slotSize), os.Truncate(m.path("b"), slotSize)))
	return m
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

func (m *machine) write(name, text string) {
	must(m.t, errors.Join(os.MkdirAll(filepath.Dir(m.path(name)), 0o755), os.WriteFile(m.path(name), []byte(text), 0o644)))
}

func (m *machine) read(name string) string {
	text, _ := os.ReadFile(m.path(name))
	return string(text)
}

func (m *machine) clone() *machine {
	other := &machine{t: m.t, dir: m.t.TempDir(), images: m.images, bios: m.bios}
	must(m.t, os.CopyFS(other.dir, os.DirFS(m.dir)))
	return other
}

// load does what the firmware and the loader do, and returns the kernel's command line and the entry
// that the loader says it has selected.
func (m *machine) load() (cmdline, selected string) {
	entry := regexp.MustCompile(`kiln-[0-9a-f]{16}`)
	if config := m.read("boot/config.txt"); config != "" {
		return m.read("boot/" + entry.FindString(config) + "/cmdline.txt"), ""
	}
	if m.bios {
		return m.loadByGRUB()
	}
	oneShot := false
	const variable = "variables/LoaderEntryOneShot-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
	for _, name := range []string{variable, "boot/ubootefi.var"} {
		oneShot = oneShot || strings.Contains(strings.ReplaceAll(m.read(name), "\x00", ""), "kiln-trial.conf")
		must(m.t, os.RemoveAll(m.path(name)))
	}
	family, name := m.images[0].Board, entry.FindString(m.read("boot/"+layout.LoaderConfig))
	selected = name + ".efi"
	_, trial, _ := strings.Cut(m.read(trialEntry), "\nefi ")
	if oneShot && m.read("boot/"+layout.UKIPath(entry.FindString(trial))) != "" {
		name, selected = entry.FindString(trial), "kiln-trial.conf"
		_, cmdline, _ = strings.Cut(trial, "\noptions ")
	}
	if program := m.read("boot/" + layout.UKIPath(name)); cmdline == "" || strings.HasPrefix(family, "secure") {
		cmdline = program[min(60, len(program)):]
	}
	if family == secureUBoot {
		selected = ""
	}
	return cmdline, selected
}

// boot does what the loader and the init do, and fails the test unless that gives a whole root.
func (m *machine) boot() *Node {
	m.t.Helper()
	line, selected := m.load()
	cmdline, err := layout.ParseCmdline(line)
	must(m.t, err)
	step := func(what string) {
		if m.step != nil {
			m.step(what)
		}
	}
	variables := efivar.Dir(m.path("variables"))
	boot := bootpart.Partition{Dir: m.path("boot"), Variables: variables, BIOS: m.bios, Step: step}
	access := func(work func(bootpart.Partition) error) error { return work(boot) }
	m.init = bootpart.Start{Trial: layout.ParseTrial(line), Selected: selected}
	must(m.t, m.init.Begin(layout.EntryName(cmdline.Root.RootHash), access, access))
	running, idle := "a", "b"
	if found, _ := verity.Identify(strings.NewReader(m.read(running)), cmdline.Root.DataBlocks); found != cmdline.Root {
		running, idle = idle, running
	}
	must(m.t, cmdline.Root.Check(m.t.Context(), strings.NewReader(m.read(running))))
	booted := m.images[slices.IndexFunc(m.images, func(i image) bool { return i.Root() == cmdline.Root })]
	return &Node{
		Node:       update.Node{Image: booted.Summary, SlotSize: slotSize, Server: true, UnderBIOS: m.bios},
		PublicKeys: []string{update.PublicHalf(testKey)},
		BootID:     rand.Text(), RunningSlot: m.path(running), IdleSlot: m.path(idle), StateDir: m.path("state"), Step: step,
		RunDir:  m.t.TempDir(),
		UseBoot: access, BootedOnTrial: m.init.OnTrial(), RootDevice: m.path(running), Root: m.dir, Distribution: k3s.K3s,
	}
}

// start boots as far as the daemon's first look, and says whether that finds a trial.
func (m *machine) start() (n *Node, onTrial bool) {
	m.t.Helper()
	n = m.boot()
	trial, err := n.Settle()
	must(m.t, errors.Join(err, n.TakeSnapshot(m.t.Context())))
	return n, trial != nil
}

func (m *machine) prepare(n *Node, next image, c Conditions) {
	m.t.Helper()
	u := next.update(m.t, testKey)
	must(m.t, n.Stage(m.t.Context(), u, Request{AllowOlder: true}))
	must(m.t, n.Arm(u.Summary, u.BootFiles, c))
}

// pass boots a trial of an image, and ends it well.
func (m *machine) pass(want image) *Node {
	m.t.Helper()
	n, onTrial := m.start()
	if !onTrial || n.Image.RootHash != want.RootHash {
		m.t.Fatalf("%s has booted (on trial: %t), want a trial of %s", n.Image, onTrial, want)
	}
	must(m.t, n.Commit())
	return n
}

func (m *machine) upgrade(n *Node, next image) *Node {
	m.t.Helper()
	m.prepare(n, next, Conditions{})
	return m.pass(next)
}

func (m *machine) wantDefault(want image) *Node {
	m.t.Helper()
	n, onTrial := m.start()
	if onTrial || n.Image.RootHash != want.RootHash {
		m.t.Fatalf("%s has booted (on trial: %t), want %s", n.Image, onTrial, want)
	}
	return n
}

// series returns a machine that runs the first of four images.
func series(t *testing.T, family string) (*machine, *Node, []image) {
	var images []image
	for number := range 4 {
		images = append(images, newImage(t, family, number+1, "v1.35.1+k3s1"))
	}
	m := flash(t, images...)
	return m, m.boot(), images
}
