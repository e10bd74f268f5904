//go:build linux

package bootpart

import (
	"bytes"
	"hash/crc32"
	"slices"
	"testing"

	"kiln/internal/efivar"
)

func TestOneShotKeepsOtherVariables(t *testing.T) {
	other := slices.Concat([]byte{3, 0, 0, 0, 7, 0, 0, 0}, make([]byte, 8), bytes.Repeat([]byte{1}, 16),
		efivar.Wide("Lang"), []byte("eng"))
	body := padded(bytes.Clone(other))
	header := le.AppendUint32([]byte(fileMagic), uint32(fileHeaderSize+len(body)))
	file := append(le.AppendUint32(header, crc32.ChecksumIEEE(body)), body...)

	changed := withOneShot(withOneShot(file, efivar.Wide("first")), efivar.Wide("second"))
	got := splitVariables(changed)
	if len(got) != 2 || !bytes.Equal(got[0], other) ||
		!bytes.HasSuffix(got[1], append(efivar.Wide(oneShot.Name), efivar.Wide("second")...)) {
		t.Errorf("the variables are %q", got)
	}
	if length := le.Uint32(changed[16:]); int(length) != len(changed) {
		t.Errorf("the header says %d bytes, and the file has %d", length, len(changed))
	}
	file[30]++
	if got := splitVariables(withOneShot(file, efivar.Wide("only"))); len(got) != 1 {
		t.Errorf("a damaged file has kept %q", got)
	}
}
