package draft

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"strings"

	"kiln/internal/yamldoc"
	"kiln/overlay/config/value"
)

// ErrTooLarge is the fault of a source that has no Room left.
var ErrTooLarge = fmt.Errorf("is larger than the limit of %d MiB for one config, unpacked", yamldoc.MaxSize>>20)

// Decode returns content as its encoding has it.
func (d *Draft) Decode(content, encoding value.Value) (data []byte, ok bool) {
	ok = content.Clean(func() {
		name := encoding.OneOf("b64", "base64", "gz", "gzip", "gz+b64", "gz+base64", "gzip+b64", "gzip+base64", "text/plain")
		data = []byte(content.Text())
		var err error
		if content.Node.ShortTag() == "!!binary" || strings.HasSuffix(name, "64") {
			text := strings.TrimRight(strings.Join(strings.Fields(string(data)), ""), "=")
			if data, err = base64.RawStdEncoding.DecodeString(text); err != nil {
				content.Errorf("is not base64; encode it, or remove the encoding")
				return
			}
		}
		if strings.HasPrefix(name, "gz") {
			if data, err = d.Gunzip(data); err != nil {
				content.Errorf("%v", err)
			}
		}
	})
	return data, ok
}

// Gunzip unpacks data out of the room that the source has left.
func (d *Draft) Gunzip(data []byte) ([]byte, error) {
	var plain []byte
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		plain, err = io.ReadAll(io.LimitReader(reader, int64(d.Room)+1))
	}
	tooLarge := len(plain) > d.Room
	d.Room = max(d.Room-len(plain), 0)
	switch {
	case tooLarge:
		return nil, ErrTooLarge
	case err != nil:
		return nil, fmt.Errorf("is not whole gzip data (%w); pack it again", err)
	}
	return plain, nil
}

// PlainText undoes what Windows editors do to text.
func PlainText(data []byte) string {
	if text, err := yamldoc.Text(data); err == nil {
		data = text
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}
