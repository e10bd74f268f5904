package flash

import (
	"bytes"
	"io"
)

// Patched is an image with changes that are held in memory. A config goes in this way, so that it
// is known to fit before the disk is touched, and is verified with the rest.
type Patched struct {
	Base    io.ReaderAt
	patches []patch
}

type patch struct {
	at   int64
	data []byte
}

// WriteAt records a change, and leaves Base as it is.
func (p *Patched) WriteAt(data []byte, at int64) (int, error) {
	p.patches = append(p.patches, patch{at, bytes.Clone(data)})
	return len(data), nil
}

// ReadAt reads Base with the changes.
func (p *Patched) ReadAt(data []byte, at int64) (int, error) {
	n, err := p.Base.ReadAt(data, at)
	for _, change := range p.patches {
		if from, to := max(at, change.at), min(at+int64(n), change.at+int64(len(change.data))); from < to {
			copy(data[from-at:to-at], change.data[from-change.at:])
		}
	}
	return n, err
}
