package format

import (
	"os"

	"golang.org/x/sys/unix"
)

// holeAt returns how many bytes from offset on are known to be a hole.
func holeAt(f *os.File, offset int64) int64 {
	data, err := f.Seek(offset, unix.SEEK_DATA)
	if err != nil {
		return 0
	}
	return data - offset
}
