//go:build e2e

package rootfs

import (
	"bytes"
	"encoding/binary"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// dtNode is a node of a flattened device tree.
type dtNode struct {
	name   string
	parent *dtNode
	props  map[string][]byte
}

func parseDeviceTree(blob []byte) (nodes []*dtNode) {
	const beginNode, endNode, property, end = 1, 2, 3, 9
	word := func(at int) int { return int(binary.BigEndian.Uint32(blob[at:])) }
	text := func(at int) string { return string(blob[at : at+bytes.IndexByte(blob[at:], 0)]) }
	current := &dtNode{}
	for at := word(8); word(at) != end; at = (at + 3) &^ 3 {
		token := word(at)
		at += 4
		switch token {
		case beginNode:
			n := &dtNode{name: text(at), parent: current, props: map[string][]byte{}}
			current, nodes = n, append(nodes, n)
			at += len(n.name) + 1
		case endNode:
			current = current.parent
		case property:
			current.props[text(word(12)+word(at+4))] = blob[at+8 : at+8+word(at)]
			at += 8 + word(at)
		}
	}
	return nodes
}

func (n *dtNode) cells(prop string) (cells []uint32) {
	for cell := range slices.Chunk(n.props[prop], 4) {
		cells = append(cells, binary.BigEndian.Uint32(cell))
	}
	return cells
}

func (n *dtNode) enabled() bool {
	return n == nil || !bytes.HasPrefix(n.props["status"], []byte("disabled")) && n.parent.enabled()
}

func (n *dtNode) modalias() string {
	name, _, _ := strings.Cut(n.name, "@")
	compatible := strings.TrimSuffix(string(n.props["compatible"]), "\x00")
	return "of:N" + name + "T(null)C" + strings.ReplaceAll(compatible, "\x00", "C")
}

var (
	storageName = regexp.MustCompile(`^(mmc|usb|pcie)@`)
	plainRefs   = regexp.MustCompile(`-supply$|^pinctrl-\d$|` +
		`^(interrupt-parent|msi-parent|mmc-pwrseq|nvmem-cells|firmware)$`)
	// countedRefs are references with arguments, whose number the supplier gives in #<group>-cells.
	countedRefs = regexp.MustCompile(`^(clock|reset|phy|dma|iommu|power-domain)s$|^(mbox)es$|(?:^|-)(gpio)s?$`)
)

// suppliers returns the nodes that n cannot probe without.
func (n *dtNode) suppliers(byHandle map[uint32]*dtNode) []*dtNode {
	found := []*dtNode{n.parent}
	for _, prop := range slices.Sorted(maps.Keys(n.props)) {
		counted := countedRefs.FindStringSubmatch(prop)
		if counted == nil && !plainRefs.MatchString(prop) {
			continue
		}
		for cells := n.cells(prop); len(cells) > 0 && byHandle[cells[0]] != nil; cells = cells[1:] {
			supplier := byHandle[cells[0]]
			found = append(found, supplier)
			if counted != nil {
				for _, arguments := range supplier.cells("#" + strings.Join(counted[1:], "") + "-cells") {
					cells = cells[arguments:]
				}
			}
		}
	}
	return found
}

// storageNodes returns the SD, eMMC, USB and PCIe controllers with all that they depend on.
func storageNodes(nodes []*dtNode) (needed []*dtNode) {
	byHandle := map[uint32]*dtNode{}
	var queue []*dtNode
	for _, n := range nodes {
		for _, handle := range n.cells("phandle") {
			byHandle[handle] = n
		}
		if storageName.MatchString(n.name) {
			queue = append(queue, n)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		if n := queue[0]; n != nil && n.enabled() && !slices.Contains(needed, n) {
			needed = append(needed, n)
			queue = append(queue, n.suppliers(byHandle)...)
		}
	}
	return slices.DeleteFunc(needed, func(n *dtNode) bool { return n.props["compatible"] == nil })
}
