//go:build linux

// Package state fills a mounted state partition from the image, and binds it into the root.
package state

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/boot/console"
	"kiln/overlay/boot/kernel"
)

// localChanges takes what is written to /usr/local.
const localChanges = "/var/lib/usr-local"

// stateFormat is the version of the state partition's layout, and of the init's files on it.
const stateFormat = 1

// The init's own files, below the top of the state partition.
const (
	formatFile    = "/kiln/format"
	machineIDFile = "/kiln/machine-id"
	recordFile    = "/kiln/factory.json"
)

// Open checks that this init understands a mounted state partition, and marks a new one.
func Open(state string) error {
	text, err := os.ReadFile(state + formatFile)
	if errors.Is(err, fs.ErrNotExist) {
		return store.Write(state+formatFile, fmt.Appendln(nil, stateFormat), 0o644)
	} else if err != nil {
		return err
	}
	found := strings.TrimSpace(string(text))
	if format, err := strconv.Atoi(found); err != nil || format > stateFormat {
		return fmt.Errorf("the state has format %.20q and this image reads formats up to %d; boot a newer image",
			found, stateFormat)
	}
	return nil
}

// machineID returns the node's machine id, which it makes if there is none.
func machineID(state string) (string, error) {
	text, _ := os.ReadFile(state + machineIDFile) // absent at the first boot
	id := strings.TrimSpace(string(text))
	raw, err := hex.DecodeString(id)
	if err == nil && len(raw) == 16 {
		return id, nil
	}
	raw = make([]byte, 16)
	_, _ = rand.Read(raw) // it never fails
	id = hex.EncodeToString(raw)
	return id, store.Write(state+machineIDFile, []byte(id+"\n"), 0o444)
}

// Attach fills the state from the image, and binds it into the root. Of the paths under /etc that are
// kept there, the node cannot do without the required ones.
func Attach(required, persist []string) error {
	id, err := machineID(layout.StateMount)
	if err != nil {
		return err
	}
	_ = os.Remove("/etc/machine-id") // the image's may be a link
	if err := os.WriteFile("/etc/machine-id", []byte(id+"\n"), 0o444); err != nil {
		return err
	}
	persist = outermost(slices.Concat(required, persist))
	// A node whose state is full must still boot, or nobody could get in to make room.
	if err := fillState(layout.FactoryDir, layout.StateMount, layout.StateDirs, persist); err != nil {
		console.Say("warning: cannot copy all of the image's files to the state: %v", err)
	}
	for _, name := range slices.Concat(layout.StateDirs, persist) {
		err := bind(layout.StateMount+name, name)
		if err != nil && (slices.Contains(layout.StateDirs, name) || slices.Contains(required, name)) {
			return err
		} else if err != nil {
			console.Say("warning: %v", err)
		}
	}
	// Both come before systemd, which reads its units and fstab as it starts. In an overlay the image's
	// files show through, so that they follow upgrades.
	if err := errors.Join(kernel.Overlay("/usr/local", localChanges), restoreEtc()); err != nil {
		console.Say("warning: %v", err)
	}
	return nil
}

// restoreEtc has kiln-node put back what the node keeps under /etc, if it keeps anything.
func restoreEtc() error {
	if _, err := os.Stat(layout.KeptFile); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	cmd := exec.Command(layout.NodeProgram, "kept", "restore")
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin"}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot restore all that is kept under /etc: %w\n%s", err, bytes.TrimSpace(out))
	}
	return nil
}

// outermost returns the paths that lie within no other, in order.
func outermost(paths []string) (outer []string) {
	for _, p := range slices.Sorted(slices.Values(paths)) {
		if !isWithin(p, outer) {
			outer = append(outer, p)
		}
	}
	return outer
}

func isWithin(name string, roots []string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(name+"/", root+"/") })
}

func bind(source, target string) error {
	err := makeBindEnds(source, target)
	if err == nil {
		err = unix.Mount(source, target, "", unix.MS_BIND, "")
	}
	if err != nil {
		return fmt.Errorf("cannot keep %s on the state partition: %w", target, err)
	}
	return nil
}

// makeBindEnds makes whichever of source and target is missing, of the other's kind. If both are
// missing they become folders.
func makeBindEnds(source, target string) error {
	mode := fs.ModeDir | 0o755
	for _, name := range []string{target, source} {
		if info, err := os.Lstat(name); err == nil {
			mode = info.Mode()
		}
		if mode&fs.ModeSymlink != 0 {
			return fmt.Errorf("%s is a symbolic link", name)
		}
	}
	for _, name := range []string{source, target} {
		if _, err := os.Lstat(name); err == nil {
			continue
		}
		err := os.MkdirAll(path.Dir(name), 0o755)
		if err == nil && mode.IsDir() {
			err = os.Mkdir(name, mode.Perm())
		} else if err == nil {
			err = os.WriteFile(name, nil, mode.Perm())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
