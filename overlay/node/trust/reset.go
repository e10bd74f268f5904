//go:build linux

package trust

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"kiln/internal/efivar"
	"kiln/internal/gpt"
	"kiln/internal/layout"
	"kiln/internal/store"
	"kiln/overlay/node/configpart"
	"kiln/overlay/node/sources"
)

const (
	// carriedName is the file on the config partition that takes a node's config through a reset, encrypted.
	carriedName = "carried.bin"
	// resettingFile tells a daemon that restarts that the reset is still to come.
	resettingFile = layout.RunDir + "/resetting"
)

// carriedKey opens carriedName. It lies in the firmware, so the disk alone never has both.
var carriedKey = efivar.Variable{Name: "KilnReset", GUID: "6f3c1b0e-8a57-4d29-b1e4-52c97d0a3f68"}

// carried is what a reset keeps. The gate stays closed, or what somebody has planted would be the first config.
type carried struct {
	// Folders has the files of ConfigDir and of the data source's copy.
	Folders map[string]map[string][]byte `json:"folders"`
	Applied *sources.Applied             `json:"applied"`
	Gate    record                       `json:"gate"`
}

// Reset has the next boot of the node below root erase its state, and keeps its config for the new one.
func Reset(root, disk string, to configpart.Partition, applied *sources.Applied) error {
	if err := carry(root, to, applied); err != nil {
		return fmt.Errorf("cannot keep the config through the reset: %w", err)
	}
	f, err := os.OpenFile(disk, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	table, err := gpt.Read(f, size)
	if err != nil {
		return err
	}
	return layout.MarkForReset(f, table)
}

func carry(root string, to configpart.Partition, applied *sources.Applied) error {
	g, err := Open(root, nil)
	if err != nil {
		return err
	}
	c := carried{Folders: map[string]map[string][]byte{}, Applied: applied, Gate: g.read()}
	for _, dir := range []string{ConfigDir, layout.DataSourceDir} {
		if c.Folders[dir], err = readFolder(root + dir); err != nil {
			return err
		}
	}
	text, _ := json.Marshal(c) // it has only plain types
	key := make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	box, err := newBox(key)
	if err != nil {
		return err
	}
	if err := store.Write(root+resettingFile, nil, 0o600); err != nil {
		return err
	}
	if err := efivar.Below(root).Set(carriedKey, key); err != nil {
		return err
	}
	return to.Write(carriedName, box.Seal(nil, nil, text, nil))
}

func readFolder(dir string) (map[string][]byte, error) {
	names, err := listFiles(dir)
	files := map[string][]byte{}
	for _, name := range names {
		if err == nil {
			files[name], err = os.ReadFile(filepath.Join(dir, name))
		}
	}
	return files, err
}

func newBox(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Resume ends what Reset began. The gate is nil if the new state is not encrypted, and closed if a power cut has
// left the old state whole.
func Resume(root string, from configpart.Partition, g *Gate) error {
	if _, err := os.Stat(root + resettingFile); err == nil {
		return nil
	}
	variables, file := efivar.Below(root), filepath.Join(from.Dir, carriedName)
	if _, absent := os.Stat(file); absent == nil {
		if !g.IsClosed() {
			c, err := open(file, variables.Get(carriedKey))
			if err != nil {
				return fmt.Errorf("cannot open %s/%s, which has the config from before the reset; "+
					"delete it, and put a config there", layout.ConfigLabel, carriedName)
			}
			if err := c.restore(root, from, g); err != nil {
				return err
			}
		}
		if from.Remove(carriedName) != nil {
			return nil //nolint:nilerr // It replaces nothing at the next boot, if its key is still there.
		}
	}
	if len(variables.Get(carriedKey)) == 0 {
		return nil
	}
	return variables.Remove(carriedKey)
}

func open(file string, key []byte) (c carried, _ error) {
	sealed, err := os.ReadFile(file)
	if err != nil {
		return c, err
	}
	box, err := newBox(key)
	if err != nil {
		return c, err
	}
	text, err := box.Open(nil, nil, sealed, nil)
	if err != nil {
		return c, err
	}
	return c, json.Unmarshal(text, &c)
}

// restore leaves what is there already.
func (c carried) restore(root string, partition configpart.Partition, g *Gate) error {
	for dir, files := range c.Folders {
		to := configpart.Partition{Dir: root + dir}
		if dir == ConfigDir && g == nil {
			to = partition
		}
		for name, content := range files {
			if _, err := os.Stat(filepath.Join(to.Dir, name)); err == nil {
				continue
			}
			if err := to.Write(name, content); err != nil {
				return err
			}
		}
	}
	if c.Applied != nil && sources.Read(root).Applied == nil {
		if err := c.Applied.Save(root); err != nil {
			return err
		}
	}
	return g.change(func(r *record) { *r = c.Gate })
}
