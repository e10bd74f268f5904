//go:build linux

package bootpart

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"slices"

	"kiln/internal/efivar"
	"kiln/internal/gpt"
)

// variableFile is where U-Boot keeps UEFI variables, which it cannot store once Linux runs.
const variableFile = "ubootefi.var"

var (
	oneShot = efivar.Loader("LoaderEntryOneShot")
	// volatileMark is set by a U-Boot that takes variables from Linux and then forgets them.
	volatileMark = efivar.Variable{Name: "RTStorageVolatile", GUID: "b2ac5fc9-92b7-4acd-aeac-11e818c3130c"}
)

var le = binary.LittleEndian

// bootOnce sets the variable that systemd-boot reads, deletes and obeys.
func (p Partition) bootOnce(entry string) error {
	keepsVariables := len(p.Variables.Get(volatileMark)) == 0 && !p.has(variableFile)
	if keepsVariables && p.Variables.Set(oneShot, efivar.Wide(entry)) == nil {
		return p.settle("ask for one boot")
	}
	old, _ := os.ReadFile(p.path(variableFile)) // U-Boot too starts afresh without it
	return p.put(variableFile, string(withOneShot(old, efivar.Wide(entry))))
}

// The variable file's format is in chapter 5 of the Embedded Base Boot Requirements.
const (
	fileMagic      = "\x00\x00\x00\x00\x00\x00\x00\x00UbEfiVa\x01"
	fileHeaderSize = 24
	// A variable starts with the size of its data, its attributes and a time. Its GUID and name follow.
	guidOffset, nameOffset = 16, 32
)

// withOneShot returns a variable file with the one-shot variable set, and all others kept.
func withOneShot(file, value []byte) []byte {
	guid, _ := gpt.ParseGUID(oneShot.GUID) // a constant
	identity := slices.Concat(guid[:], efivar.Wide(oneShot.Name))
	var body []byte
	for _, variable := range splitVariables(file) {
		if !bytes.HasPrefix(variable[guidOffset:], identity) {
			body = padded(append(body, variable...))
		}
	}
	body = le.AppendUint64(le.AppendUint32(le.AppendUint32(body, uint32(len(value))), efivar.Lasting), 0)
	body = padded(slices.Concat(body, identity, value))
	header := le.AppendUint32([]byte(fileMagic), uint32(fileHeaderSize+len(body)))
	header = le.AppendUint32(header, crc32.ChecksumIEEE(body))
	return append(header, body...)
}

// splitVariables returns nothing for a file that U-Boot would ignore.
func splitVariables(file []byte) (variables [][]byte) {
	if len(file) < fileHeaderSize || !bytes.HasPrefix(file, []byte(fileMagic)) ||
		le.Uint32(file[20:]) != crc32.ChecksumIEEE(file[fileHeaderSize:]) {
		return nil
	}
	for rest := file[fileHeaderSize:]; len(rest) > nameOffset; {
		end := nameOffset
		for end+2 < len(rest) && le.Uint16(rest[end:]) != 0 {
			end += 2
		}
		if end += 2 + int(le.Uint32(rest)); end > len(rest) {
			break
		}
		variables, rest = append(variables, rest[:end]), rest[min((end+7)&^7, len(rest)):]
	}
	return variables
}

func padded(data []byte) []byte { return append(data, make([]byte, -len(data)&7)...) }
