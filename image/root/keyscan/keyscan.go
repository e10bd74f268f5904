// Package keyscan finds a signing key in a file, also inside base64, tar and compressed data. It is there to catch
// accidents, and not a key that somebody has hidden.
package keyscan

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"io"
	"slices"

	"kiln/image/input/decompress"
	"kiln/internal/update"
)

const (
	// keyMark is what precedes the key in PKCS #8: Ed25519's OID, and the heads of two octet strings.
	keyMark = "\x06\x03\x2b\x65\x70\x04\x22\x04\x20"
	// minRun is the length of the mark and the key in base64.
	minRun = (len(keyMark) + ed25519.SeedSize) * 4 / 3
	// maxDepth allows for a PEM file in a Secret in a chart's archive in a layer of a container image.
	maxDepth = 10
	// window is how much is searched at a time, and overlap how much of it is searched again with the next.
	window, overlap = 16 << 20, 64 << 10

	tarMagic, tarMagicAt = "ustar", 257
)

// Holds reports whether r holds the private half of one of the keys, which are written as a manifest lists them.
// What cannot be read or unpacked holds none, and neither does what is left when ctx ends.
func Holds(ctx context.Context, r io.Reader, keys []string) bool {
	return search{ctx, keys, maxDepth}.stream(r)
}

type search struct {
	ctx   context.Context
	keys  []string
	depth int
}

func (s search) stream(r io.Reader) bool {
	if s.depth--; s.depth < 0 {
		return false
	}
	in := bufio.NewReaderSize(r, 512)
	head, _ := in.Peek(tarMagicAt + len(tarMagic))
	if method := decompress.Detect(head); method != decompress.None {
		plain, err := method.Open(in)
		if err != nil {
			return false
		}
		defer plain.Close()
		return s.stream(plain)
	}
	if len(head) > tarMagicAt && string(head[tarMagicAt:]) == tarMagic {
		return s.archive(tar.NewReader(in))
	}
	var data bytes.Buffer
	for s.ctx.Err() == nil {
		_, err := io.CopyN(&data, in, window)
		if found := s.plain(data.Bytes()) || s.encoded(data.Bytes()); found || err != nil {
			return found
		}
		data.Next(data.Len() - overlap)
	}
	return false
}

func (s search) archive(members *tar.Reader) bool {
	for s.ctx.Err() == nil {
		if _, err := members.Next(); err != nil {
			break
		}
		if s.stream(members) {
			return true
		}
	}
	return false
}

func (s search) plain(data []byte) bool {
	for {
		_, data, _ = bytes.Cut(data, []byte(keyMark))
		if len(data) < ed25519.SeedSize {
			return false
		}
		if slices.Contains(s.keys, update.PublicHalf(ed25519.NewKeyFromSeed(data[:ed25519.SeedSize]))) {
			return true
		}
	}
}

// encoded searches each run of base64. A run goes on across white space, escapes such as \n, and the zeros of UTF-16.
func (s search) encoded(data []byte) bool {
	var run []byte
	for i, c := range data {
		switch {
		case c == '\\', i > 0 && data[i-1] == '\\' && (c == 'n' || c == 'r'):
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '+', c == '/':
			run = append(run, c)
		case c == ' ', c == '\t', c == '\r', c == '\n', c == 0:
		case len(run) >= minRun && s.decode(run):
			return true
		default:
			run = run[:0]
		}
	}
	return len(run) >= minRun && s.decode(run)
}

// decode tries each alignment, as the word before may have joined the run.
func (s search) decode(run []byte) bool {
	for skip := range 4 {
		data, _ := base64.RawStdEncoding.AppendDecode(nil, run[skip:]) // an odd end costs only the last bytes
		if s.stream(bytes.NewReader(data)) {
			return true
		}
	}
	return false
}
