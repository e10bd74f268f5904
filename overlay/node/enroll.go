//go:build linux

package node

import (
	"errors"
	"fmt"
	"io"

	"kiln/internal/efivar"
	"kiln/internal/layout"
	"kiln/overlay/boot/bootpart"
	"kiln/overlay/node/firmware"
)

// Enroll makes the running image's Secure Boot key the firmware's, if confirm returns nil.
func (m Machine) Enroll(w io.Writer, confirm func() error) error {
	c, boot, err := m.Upgrader(w)
	if err != nil {
		return err
	}
	_, image, err := m.booted()
	if err != nil {
		return err
	}
	if r, err := c.Record(); err != nil {
		return err
	} else if r.Trial != nil {
		return errors.New("an upgrade is on trial, and may need the image before it; wait for its end")
	}
	var e *firmware.Enrolment
	err = c.UseBoot(func(p bootpart.Partition) (err error) {
		e, err = firmware.Prepare(efivar.Below(m.Root), p.Dir, image.Arch, layout.EntryName(boot.RootHash), image.SecureBoot)
		return err
	})
	switch {
	case errors.Is(err, firmware.ErrEnrolled):
		fmt.Fprintf(w, "Nothing to do: %v.\n", err)
		return nil
	case err != nil:
		return err
	case e.Rotates:
		fmt.Fprintln(w, "This replaces the previous key. An image that only that key has signed will no longer boot.")
	default:
		fmt.Fprintln(w, "This turns on Secure Boot. A graphics card or disk controller whose option ROM "+
			"signing.secureBoot.alsoTrust does not cover may stop working before Linux starts.")
	}
	if boot.Encryption.Protection == layout.BySecureBoot {
		fmt.Fprintln(w, "The next boot asks for the recovery key if its cards or programs differ from this one's, "+
			"or if SMBIOS strings or credentials on the boot partition add to it.")
	}
	if err := confirm(); err != nil {
		return err
	}
	if err := e.Write(); err != nil {
		return err
	}
	fmt.Fprintln(w, "The firmware holds this image's key. Reboot before the next upgrade.")
	return nil
}
