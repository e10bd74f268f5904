package format

import (
	"encoding/binary"
	"io"
	"maps"
	"os"
	"slices"
)

const (
	qcow2Magic  = "QFI\xfb"
	clusterBits = 16
	clusterSize = 1 << clusterBits
	// A cluster holds this many 64-bit table entries, or 16-bit reference counts.
	entriesPerCluster = clusterSize / 8
	countsPerCluster  = clusterSize / 2
	// usedOnce marks a table entry whose cluster has a reference count of 1.
	usedOnce = 1 << 63
)

var be = binary.BigEndian

// qcow2Header is that of version 3, as in QEMU's docs/interop/qcow2.
type qcow2Header struct {
	Magic                   [4]byte
	Version                 uint32
	_                       [12]byte // no backing file
	ClusterBits             uint32
	Size                    int64
	_                       uint32 // no encryption
	L1Entries               uint32
	L1Offset, CountsOffset  int64
	CountsClusters          uint32
	_                       [36]byte // no snapshots and no features
	CountOrder, HeaderBytes uint32
}

// qcow2Writer appends clusters after the header's: the data, then the tables that point to it.
type qcow2Writer struct {
	out io.WriterAt
	end int64
	err error
}

// add appends data as whole clusters, and returns their offset.
func (w *qcow2Writer) add(data []byte) int64 {
	at := w.end
	w.end += divideUp(int64(len(data)), clusterSize) * clusterSize
	if w.err == nil {
		_, w.err = w.out.WriteAt(append(slices.Clip(data), make([]byte, w.end-at-int64(len(data)))...), at)
	}
	return at
}

// Qcow2 is an Encoder.
func Qcow2(out *os.File, in io.Reader, diskSize int64) error {
	w := &qcow2Writer{out: out, end: clusterSize}
	l2Tables := map[int64][]byte{}
	err := eachChunk(in, clusterSize, func(offset int64, data []byte) error {
		if IsZero(data) {
			return nil
		}
		table, entry := offset/clusterSize/entriesPerCluster, offset/clusterSize%entriesPerCluster
		if l2Tables[table] == nil {
			l2Tables[table] = make([]byte, clusterSize)
		}
		be.PutUint64(l2Tables[table][entry*8:], uint64(w.add(data))|usedOnce)
		return w.err
	})
	if err != nil {
		return err
	}
	l1 := make([]byte, 8*divideUp(diskSize, clusterSize*entriesPerCluster))
	for _, table := range slices.Sorted(maps.Keys(l2Tables)) {
		be.PutUint64(l1[table*8:], uint64(w.add(l2Tables[table]))|usedOnce)
	}
	h := qcow2Header{
		Magic: [4]byte([]byte(qcow2Magic)), Version: 3, ClusterBits: clusterBits, Size: divideUp(diskSize, 512) * 512,
		L1Entries: uint32(len(l1) / 8), L1Offset: w.add(l1), CountOrder: 4,
		HeaderBytes: uint32(binary.Size(qcow2Header{})),
	}
	h.CountsOffset, h.CountsClusters = w.addCounts()
	if w.err != nil {
		return w.err
	}
	return binary.Write(io.NewOffsetWriter(out, 0), be, h)
}

// addCounts appends the reference counts, which count their own clusters too, and returns their table.
func (w *qcow2Writer) addCounts() (offset int64, clusters uint32) {
	var blocks, tables, total int64
	for total != w.end/clusterSize+blocks+tables {
		total = w.end/clusterSize + blocks + tables
		blocks = divideUp(total, countsPerCluster)
		tables = divideUp(blocks, entriesPerCluster)
	}
	first := w.add(slices.Repeat([]byte{0, 1}, int(total)))
	var table []byte
	for i := range blocks {
		table = be.AppendUint64(table, uint64(first+i*clusterSize))
	}
	return w.add(table), uint32(tables)
}

func divideUp(n, unit int64) int64 { return (n + unit - 1) / unit }
