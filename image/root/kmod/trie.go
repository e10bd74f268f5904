package kmod

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"
	"strings"
	"unicode"
)

// The file format of libkmod-index.c. A node's offset carries flags that say which parts it has.
const (
	indexMagic   = 0xB007F457
	indexVersion = 0x00020001
	hasPrefix    = 0x80000000
	hasValues    = 0x40000000
	hasChildren  = 0x20000000
)

type record struct {
	key, value string
	priority   int
}

// trie is a binary index in the making.
type trie struct {
	records []record
	out     []byte
}

func (t *trie) add(key, value string, priority int) {
	// Readers keep 128 children a node, so no other key could be found.
	if !strings.ContainsFunc(key, func(r rune) bool { return r > unicode.MaxASCII }) {
		t.records = append(t.records, record{key, value, priority})
	}
}

func (t *trie) encode() []byte {
	slices.SortFunc(t.records, func(a, b record) int {
		return cmp.Or(strings.Compare(a.key, b.key), cmp.Compare(a.priority, b.priority), strings.Compare(a.value, b.value))
	})
	t.put(indexMagic, indexVersion, 0)
	root := t.node(slices.Compact(t.records), 0)
	binary.BigEndian.PutUint32(t.out[8:], root)
	return t.out
}

// node writes sorted records whose keys agree up to depth, children first, and returns its offset.
func (t *trie) node(records []record, depth int) uint32 {
	var prefix string
	if len(records) > 0 {
		prefix = commonPrefix(records[0].key[depth:], records[len(records)-1].key[depth:])
	}
	depth += len(prefix)
	ending := sort.Search(len(records), func(i int) bool { return len(records[i].key) > depth })
	values, rest := records[:ending], records[ending:]
	children := t.children(rest, depth)

	offset := uint32(len(t.out))
	if prefix != "" {
		offset |= hasPrefix
		t.putText(prefix)
	}
	if len(children) > 0 {
		offset |= hasChildren
		t.out = append(t.out, rest[0].key[depth], rest[len(rest)-1].key[depth])
		t.put(children...)
	}
	if len(values) > 0 {
		offset |= hasValues
		t.put(uint32(len(values)))
		for _, r := range values {
			t.put(uint32(r.priority))
			t.putText(r.value)
		}
	}
	return offset
}

// children writes a node for each byte that keys have at depth, and returns offsets from the first to the last.
func (t *trie) children(records []record, depth int) []uint32 {
	if len(records) == 0 {
		return nil
	}
	first, last := records[0].key[depth], records[len(records)-1].key[depth]
	offsets := make([]uint32, last-first+1)
	for len(records) > 0 {
		c := records[0].key[depth]
		n := sort.Search(len(records), func(i int) bool { return records[i].key[depth] > c })
		offsets[c-first] = t.node(records[:n], depth+1)
		records = records[n:]
	}
	return offsets
}

func (t *trie) put(numbers ...uint32) {
	for _, n := range numbers {
		t.out = binary.BigEndian.AppendUint32(t.out, n)
	}
}

func (t *trie) putText(s string) { t.out = append(append(t.out, s...), 0) }

func commonPrefix(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:n]
}
