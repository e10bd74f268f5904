package boards

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const own = "name: mine\narch: arm64\nfamily: uefi\nkernel: linux-image-arm64\n"

func loadText(t *testing.T, text string) (*Board, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "board.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(file)
}

func TestBuiltInBoardsAreNamedAfterTheirFiles(t *testing.T) {
	var names []string
	for _, b := range All() {
		names = append(names, b.Name)
		if b.Description == "" || len(b.EarlyModules) == 0 {
			t.Errorf("%s has no description or no early modules", b.Name)
		}
	}
	if diff := cmp.Diff(Names(), names); diff != "" {
		t.Error(diff)
	}
}

func TestUnknownNames(t *testing.T) {
	faults := map[string]string{
		"vm-amd46": `did you mean "vm-amd64"`, "toaster": "use one of", "none.yml": "cannot read the board file",
	}
	for name, want := range faults {
		if _, err := Load(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAFileAsUsersSaveIt(t *testing.T) {
	want, err := loadText(t, own+"consoles: [tty0]\nearlyModules: [nvme]\n")
	if err != nil {
		t.Fatal(err)
	}
	got, err := loadText(t, "\ufeffName: mine\r\narch: AArch64\r\nfamily: UEFI\r\nkernel: linux-image-arm64\r\n"+
		"consoles: console=tty0\r\nearly_modules: nvme\r\nargs:\r\n")
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestKeysReplaceThoseOfTheBase(t *testing.T) {
	want, err := Load("rpi4")
	if err != nil {
		t.Fatal(err)
	}
	want.Name, want.Base, want.Consoles, want.Packages = "mine", "rpi4", []string{"tty1"}, []string{}
	got, err := loadText(t, "name: mine\nbase: rpi4\nconsoles: [tty1]\npackages: []\n")
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                                         "arch is missing",
		"base: rpi4":                               "name",
		own + "base: board.yaml":                   "board.yaml:5: base must be a built-in board",
		own + "kernal: x":                          "board.yaml:5",
		own + "format: 2\nfuture: x":               "use a newer kiln",
		own + "consoles: [ttyS0 quiet]":            "one word",
		own + "consoles: [ttyS0,115200]":           "in quotes",
		own + "firmware: [{files: [a]}]":           "needs a package",
		own + "bootFiles: [{path: a, file: b}]":    "either package and file, or text",
		own + "firmware: {package: a, files: '['}": "not a valid pattern",
		own + "loaders: [{package: a, file: b, offset: 64}]":   "must count bytes",
		own + "loaders: [{package: a, file: b, offset: 8192}]": "where the partition table ends",
		strings.Replace(own, "mine", "../up", 1):               "board.yaml:1: name",
		strings.Replace(own, "arm64", "riscv64", 1):            "board.yaml:2: unknown arch",
		strings.Replace(own, "uefi", "uboot", 1):               `did you mean "u-boot"`,
		strings.Replace(own, "uefi", "u-boot", 1):              "needs loaders",
		strings.Replace(own, "uefi", "raspberrypi", 1):         "deviceTrees",
	} {
		if _, err := loadText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
