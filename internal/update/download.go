package update

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/klauspost/compress/zstd"

	"kiln/internal/layout"
)

// frame is a chunk in the pack.
type frame struct {
	entry
	offset int64
}

func (f frame) end() int64 { return f.offset + int64(f.Packed) }

func framesOf(entries []entry) (frames []frame) {
	var offset int64
	for _, e := range entries {
		if e.Packed > 0 {
			frames = append(frames, frame{e, offset})
		}
		offset += int64(e.Packed)
	}
	return frames
}

func packedSize(frames []frame) (size int64) {
	for _, f := range frames {
		size += int64(f.Packed)
	}
	return size
}

// frameUser is given a frame that has been checked. The slices are valid only during the call.
type frameUser func(f frame, packed, data []byte) error

// unpacker reads frames, one at a time.
type unpacker struct {
	decoder      *zstd.Decoder
	packed, data []byte
}

func (p unpacker) open(f frame, read func(packed []byte) error, use frameUser) error {
	packed := p.packed[:f.Packed]
	if err := read(packed); err != nil {
		return err
	}
	data, err := p.decoder.DecodeAll(packed, p.data[:0])
	if err != nil || len(data) != int(f.Size) || identify(data) != f.ID {
		return errDamaged
	}
	return use(f, packed, data)
}

func (u *Update) download(ctx context.Context, frames []frame, unpack unpacker, job Job, use frameUser) error {
	pack := stream{update: u, blob: u.Pack}
	defer pack.close()
	done, total, last := int64(0), packedSize(frames), 0
	for i, f := range frames {
		// Frames that follow with no gap are asked for at once.
		last = max(last, i)
		for last+1 < len(frames) && frames[last+1].offset == frames[last].end() {
			last++
		}
		read := func(packed []byte) error { return pack.read(ctx, packed, f.offset, frames[last].end()) }
		if err := unpack.open(f, read, use); err != nil {
			return err
		}
		if done += int64(f.Packed); job.Downloading != nil {
			job.Downloading(done, total)
		}
	}
	return nil
}

// downloadToSpool is download, but uses no frame until it has them all.
func (u *Update) downloadToSpool(ctx context.Context, frames []frame, unpack unpacker, job Job, use frameUser) error {
	fromSpool := func(f frame, use frameUser) error {
		return unpack.open(f, func(packed []byte) error {
			_, err := job.Spool.ReadAt(packed, f.offset)
			return cmp.Or(err, ctx.Err())
		}, use)
	}
	absent := slices.DeleteFunc(slices.Clone(frames), func(f frame) bool {
		return fromSpool(f, func(frame, []byte, []byte) error { return nil }) == nil
	})
	if size := packedSize(absent); size > job.Spool.Room {
		return fmt.Errorf("the download needs %s on the state partition, which has %s to spare; free some room",
			layout.FormatSize(layout.AlignUp(size)), layout.FormatSize(job.Spool.Room))
	}
	err := u.download(ctx, absent, unpack, job, func(f frame, packed, _ []byte) error {
		_, err := job.Spool.WriteAt(packed, f.offset)
		return err
	})
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	if err := job.Spool.Complete(); err != nil {
		return err
	}
	for _, f := range frames {
		if err := fromSpool(f, use); err != nil {
			return err
		}
	}
	return nil
}
