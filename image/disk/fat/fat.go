// Package fat writes a FAT32 file system in one pass.
//
// go-diskfs can do this too, but fsck.vfat rejects its folders, it is slow on large files, and its
// bytes repeat only by way of an environment variable.
package fat

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"time"

	"kiln/image/root/tree"
	"kiln/internal/layout"
)

const (
	sectorSize      = 512
	reservedSectors = 32
	backupSector    = 6
	firstCluster    = 2
	endOfChain      = 0x0fffffff
	// minClusters is what makes a file system FAT32: readers go by the count alone.
	minClusters = 65525
	// MinSize is the size of the smallest file system that Write makes.
	MinSize = 33 << 20
)

var le = binary.LittleEndian

// Volume describes a file system.
type Volume struct {
	// Start and Size place it on the disk, in bytes.
	Start, Size int64
	Label       string
	ID          uint32
	// Date is the time of every file.
	Date  time.Time
	Files []File
}

// File is a file or an empty folder. The folders above it are made as needed.
type File struct {
	Path  string
	IsDir bool
	// Parts follow one another in the file.
	Parts []tree.Content
}

// Size returns the length of the file.
func (f File) Size() (n int64) {
	for _, part := range f.Parts {
		n += part.Size
	}
	return n
}

// writer lays out one volume. Every file takes a single run of clusters.
type writer struct {
	Volume
	out                               io.WriterAt
	clusterSize, clusters, fatSectors int64
	table                             []byte
}

// Write writes the volume to a disk, and touches no free cluster. If the files do not fit, it writes nothing.
func Write(disk io.WriterAt, v Volume) error {
	w := &writer{Volume: v, out: io.NewOffsetWriter(disk, v.Start), clusterSize: 4096}
	for ; w.clusterSize >= sectorSize; w.clusterSize /= 2 {
		// Whole multiples of 8 sectors keep the clusters on 4 KiB boundaries.
		w.fatSectors = ((v.Size/w.clusterSize+firstCluster)*4/sectorSize + 8) &^ 7
		if w.clusters = (v.Size - w.offset(firstCluster)) / w.clusterSize; w.clusters >= minClusters {
			return w.write()
		}
	}
	return fmt.Errorf("%d bytes are too few for FAT32", v.Size)
}

// Extent returns how far into a volume that Write has made its bytes reach.
func Extent(volume io.ReaderAt) (int64, error) {
	b := make([]byte, 2*sectorSize)
	if _, err := volume.ReadAt(b, 0); err != nil {
		return 0, err
	}
	w := writer{clusterSize: int64(b[13]) * sectorSize, fatSectors: int64(le.Uint32(b[36:]))}
	return w.offset(int64(le.Uint32(b[sectorSize+492:])) + 1), nil
}

func (w *writer) write() error {
	root, err := buildTree(w.Files)
	if err != nil {
		return err
	}
	w.table = le.AppendUint32(le.AppendUint32(nil, 0x0ffffff8), endOfChain)
	if err := w.allocate(root); err != nil {
		return err
	}
	if err := w.writeNode(root, 0); err != nil {
		return err
	}
	table := make([]byte, w.fatSectors*sectorSize)
	copy(table, w.table)
	_, err = w.out.WriteAt(slices.Concat(w.reserved(), table, table), 0)
	return err
}

func (w *writer) nextCluster() int64 { return int64(len(w.table) / 4) }

func (w *writer) offset(cluster int64) int64 {
	return (reservedSectors+2*w.fatSectors)*sectorSize + (cluster-firstCluster)*w.clusterSize
}

func (w *writer) clustersFor(n *node) int64 {
	size := n.Size()
	if n.IsDir {
		size = int64(len(w.directory(n, 0)))
	}
	return (size + w.clusterSize - 1) / w.clusterSize
}

func (w *writer) allocate(n *node) error {
	if count := w.clustersFor(n); count > 0 {
		n.cluster = w.nextCluster()
		if n.cluster+count > firstCluster+w.clusters {
			return fmt.Errorf("%s does not fit in the %s of %s", n.Path, layout.FormatSize(w.Size), w.Label)
		}
		for next := n.cluster + 1; next < n.cluster+count; next++ {
			w.table = le.AppendUint32(w.table, uint32(next))
		}
		w.table = le.AppendUint32(w.table, endOfChain)
	}
	for _, child := range n.children {
		if err := w.allocate(child); err != nil {
			return err
		}
	}
	return nil
}

// writeNode writes n and all below it. Parent is the cluster that ".." names.
func (w *writer) writeNode(n *node, parent int64) error {
	if !n.IsDir {
		return w.writeFile(n)
	}
	data := make([]byte, w.clustersFor(n)*w.clusterSize)
	copy(data, w.directory(n, parent))
	if _, err := w.out.WriteAt(data, w.offset(n.cluster)); err != nil {
		return err
	}
	self := n.cluster
	if n.isRoot() {
		self = 0 // as the format demands, though the root has a cluster
	}
	for _, child := range n.children {
		if err := w.writeNode(child, self); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) writeFile(n *node) error {
	out := io.NewOffsetWriter(w.out, w.offset(n.cluster))
	for _, part := range n.Parts {
		if err := part.CopyTo(out); err != nil {
			return fmt.Errorf("cannot copy %s: %w", n.Path, err)
		}
	}
	return nil
}

// reserved returns the sectors before the tables: the boot sector, the free count and their backups.
func (w *writer) reserved() []byte {
	b := make([]byte, reservedSectors*sectorSize)
	copy(b, "\xeb\x58\x90MSWIN4.1")
	le.PutUint16(b[11:], sectorSize)
	b[13] = byte(w.clusterSize / sectorSize)
	le.PutUint16(b[14:], reservedSectors)
	b[16], b[21] = 2, 0xf8   // two tables, a fixed disk
	le.PutUint16(b[24:], 32) // sectors a track and heads, which nothing uses but mtools checks
	le.PutUint16(b[26:], 64)
	le.PutUint32(b[28:], uint32(w.Start/sectorSize))
	le.PutUint32(b[32:], uint32(w.Size/sectorSize))
	le.PutUint32(b[36:], uint32(w.fatSectors))
	le.PutUint32(b[44:], firstCluster)
	le.PutUint16(b[48:], 1)
	le.PutUint16(b[50:], backupSector)
	b[64], b[66] = 0x80, 0x29 // the drive, and the sign that an id and a label follow
	le.PutUint32(b[67:], w.ID)
	copy(b[71:], fmt.Sprintf("%-11.11sFAT32   ", w.Label))
	copy(b[90:], "\xcd\x18\xeb\xfe") // a BIOS that runs this goes on to its next disk
	copy(b[510:], "\x55\xaa")

	info := b[sectorSize:]
	copy(info, "RRaA")
	copy(info[484:], "rrAa")
	le.PutUint32(info[488:], uint32(firstCluster+w.clusters-w.nextCluster()))
	le.PutUint32(info[492:], uint32(w.nextCluster()-1))
	copy(info[510:], "\x55\xaa")
	copy(b[backupSector*sectorSize:], b[:2*sectorSize])
	return b
}
