package layout

import (
	"bytes"
	"io"
)

// IsBlank reports whether a disk is all zeros in its first and last MiB, where partition tables, file
// systems, RAID and LVM keep their marks. Looking for known marks would take a damaged disk for a new one.
func IsBlank(disk io.ReaderAt, size int64) (bool, error) {
	edge := make([]byte, min(size, MiB))
	for _, offset := range []int64{0, size - int64(len(edge))} {
		if _, err := disk.ReadAt(edge, offset); err != nil {
			return false, err
		}
		if len(bytes.Trim(edge, "\x00")) > 0 {
			return false, nil
		}
	}
	return size > 0, nil
}
