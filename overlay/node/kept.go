//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"kiln/internal/cli"
	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/internal/manifest"
	"kiln/overlay/node/host"
)

// Restore puts what the node keeps under /etc. The init runs it before systemd.
func Restore(ctx context.Context) error {
	if os.Getppid() != 1 {
		return errors.New("only the init restores /etc; reboot instead")
	}
	image, err := manifest.Read(layout.ManifestFile)
	if err != nil {
		return err
	}
	return (&host.Host{System: host.Linux{}, Persist: image.Persist}).Restore(ctx)
}

// Kept prints what once-only commands have changed, which the node changes again at each boot.
func Kept(w io.Writer, asJSON bool) error {
	all, err := new(host.Host).Kept()
	if err != nil {
		return adviseSudo(err)
	}
	if asJSON {
		return cli.PrintJSON(w, all)
	}
	for _, kept := range all {
		fmt.Fprintf(w, "%-8s %s\n", kept.Change, diag.Printable(kept.Path))
	}
	return nil
}

// Forget stops keeping the changes at and below the paths.
func Forget(w io.Writer, paths []string) (err error) {
	for i, path := range paths {
		if paths[i], err = filepath.Abs(path); err != nil {
			return err
		}
	}
	if err := new(host.Host).Forget(paths); err != nil {
		return adviseSudo(err)
	}
	fmt.Fprintln(w, "The changes are undone at the next boot.")
	return nil
}

func adviseSudo(err error) error {
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; run it with sudo", err)
	}
	return err
}
