package seed

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/moby/sys/atomicwriter"

	"kiln/image/disk/iso9660"
)

const (
	label = "cidata"
	// maxFiles keeps the folder within one block.
	maxFiles = 16
	// readAhead is padding, in blocks, since some drivers read past the last file.
	readAhead = 150
)

// Where things lie, in blocks, after the two volumes' descriptors and their terminator.
const (
	primaryAt = iso9660.DescriptorsAt + 3
	jolietAt  = primaryAt + iso9660.FolderBlocks
	filesAt   = jolietAt + iso9660.FolderBlocks
)

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,27}$`)

// WriteDrive writes a drive with the given files, such as user-data and meta-data, that only its owner can read.
func WriteDrive(path string, files map[string][]byte) error {
	image, err := encode(files)
	if err == nil {
		err = atomicwriter.WriteFile(path, image, 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

func encode(contents map[string][]byte) ([]byte, error) {
	if len(contents) > maxFiles {
		return nil, fmt.Errorf("a NoCloud drive holds at most %d files", maxFiles)
	}
	primary := iso9660.Volume{Label: label, Blocks: filesAt, FolderAt: primaryAt, Date: time.Unix(0, 0)}
	for _, name := range slices.Sorted(maps.Keys(contents)) {
		if !namePattern.MatchString(name) {
			return nil, fmt.Errorf("%q is no name for a file on a NoCloud drive", name)
		}
		size := int64(len(contents[name]))
		primary.Files = append(primary.Files, iso9660.File{Name: name, Block: primary.Blocks, Size: size})
		primary.Blocks += max(1, (size+iso9660.BlockSize-1)/iso9660.BlockSize)
	}
	primary.Blocks += readAhead
	joliet := primary
	joliet.Joliet, joliet.FolderAt = true, jolietAt

	image := make([]byte, primary.Blocks*iso9660.BlockSize)
	put := func(block int64, data []byte) { copy(image[block*iso9660.BlockSize:], data) }
	put(iso9660.DescriptorsAt, slices.Concat(primary.Descriptor(), joliet.Descriptor(), []byte(iso9660.Terminator)))
	put(primaryAt, primary.Folder())
	put(jolietAt, joliet.Folder())
	for _, f := range primary.Files {
		put(f.Block, contents[f.Name])
	}
	return image, nil
}
