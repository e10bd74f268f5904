//go:build !linux

package flash

import (
	"fmt"
	"io/fs"
	"os"
	"strings"
)

func openDevice(path string, info fs.FileInfo) (_ *os.File, model string, err error) {
	if !info.Mode().IsRegular() || strings.HasPrefix(path, `\\.\`) {
		return nil, "", fmt.Errorf("only on Linux can kiln tell that %s is safe to write; "+
			"use Raspberry Pi Imager or Etcher, with --format raw.xz", path)
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	return f, plainFile, err
}

func (hostDevice) forget() error { return nil }

func (hostDevice) rescan() {}
