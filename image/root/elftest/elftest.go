// Package elftest makes small ELF files for tests: enough for tools to read, too little to run.
package elftest

import (
	"debug/elf"
	"encoding/binary"
	"strings"
)

const headerSize, segmentSize, sectionSize = 64, 56, 64

type section struct {
	name string
	kind elf.SectionType
	link uint32 // the number of the section that holds its strings, from 1
	data []byte
}

// Module returns a kernel module with the given .modinfo fields, which exports and uses the given symbols.
func Module(info, exports, uses []string) []byte {
	names, symbols := []byte{0}, encode(nil, elf.Sym64{})
	add := func(name string, home elf.SectionIndex) {
		symbols = encode(symbols, elf.Sym64{
			Name: uint32(len(names)), Info: elf.ST_INFO(elf.STB_GLOBAL, elf.STT_NOTYPE), Shndx: uint16(home),
		})
		names = append(names, name+"\x00"...)
	}
	for _, name := range exports {
		add("__ksymtab_"+name, 1)
		add("__crc_"+name, elf.SHN_ABS)
	}
	for _, name := range uses {
		add(name, elf.SHN_UNDEF)
	}
	return file(elf.ET_REL, elf.EM_X86_64, "", []section{
		{".modinfo", elf.SHT_PROGBITS, 0, []byte(strings.Join(append(info, "license=GPL"), "\x00") + "\x00")},
		{".strtab", elf.SHT_STRTAB, 0, names},
		{".symtab", elf.SHT_SYMTAB, 2, symbols},
	})
}

// Program returns a program or, with no interpreter, a library.
func Program(machine elf.Machine, interpreter, runPath string, libraries ...string) []byte {
	names := []byte{0}
	var dynamic []byte
	add := func(tag elf.DynTag, text string) {
		dynamic = encode(dynamic, elf.Dyn64{Tag: int64(tag), Val: uint64(len(names))})
		names = append(names, text+"\x00"...)
	}
	for _, name := range libraries {
		add(elf.DT_NEEDED, name)
	}
	if runPath != "" {
		add(elf.DT_RUNPATH, runPath)
	}
	return file(elf.ET_DYN, machine, interpreter, []section{
		{".dynstr", elf.SHT_STRTAB, 0, names}, {".dynamic", elf.SHT_DYNAMIC, 1, dynamic},
	})
}

func file(kind elf.Type, machine elf.Machine, interpreter string, sections []section) []byte {
	const start = headerSize + segmentSize
	body := []byte(interpreter + "\x00")
	segment := elf.Prog64{}
	if interpreter != "" {
		segment = elf.Prog64{Type: uint32(elf.PT_INTERP), Off: start, Filesz: uint64(len(body))}
	}
	names, table := []byte{0}, encode(nil, elf.Section64{})
	for i, s := range append(sections, section{name: ".shstrtab", kind: elf.SHT_STRTAB}) {
		at := len(names)
		if names = append(names, s.name+"\x00"...); i == len(sections) {
			s.data = names
		}
		table = encode(table, elf.Section64{
			Name: uint32(at), Type: uint32(s.kind), Link: s.link, Off: uint64(start + len(body)),
			Size: uint64(len(s.data)),
		})
		body = append(body, s.data...)
	}
	header := elf.Header64{
		Type: uint16(kind), Machine: uint16(machine), Version: 1, Ehsize: headerSize,
		Phoff: headerSize, Phentsize: segmentSize, Phnum: 1,
		Shoff: uint64(start + len(body)), Shentsize: sectionSize, Shnum: uint16(len(sections) + 2),
		Shstrndx: uint16(len(sections) + 1),
	}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01") // 64 bits, little-endian, version 1
	return append(append(encode(encode(nil, header), segment), body...), table...)
}

func encode(to []byte, fixedSize any) []byte {
	to, err := binary.Append(to, binary.LittleEndian, fixedSize)
	if err != nil {
		panic(err)
	}
	return to
}
