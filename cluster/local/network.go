package local

import (
	"fmt"

	"kiln/cluster/vm"
)

// maxNodes is more than one workstation runs, and fits the private link's subnet.
const maxNodes = 64

func linkMAC(i int) string { return fmt.Sprintf("52:54:00:77:00:%02x", i+1) }
func linkIP(i int) string  { return fmt.Sprintf("10.77.0.%d", i+1) }

// links is a private Ethernet that needs no root: a hub in the first VM's QEMU, with a loopback
// port for each other VM.
type links []int

func newLinks(nodes int) (links, error) {
	ports := make(links, nodes-1)
	for i := range ports {
		var err error
		if ports[i], err = vm.FreePort(); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

func (ports links) args(node int, mac string) []string {
	args := []string{"-device", "virtio-net-pci,netdev=link,romfile=,mac=" + mac}
	if node > 0 {
		return append(args, "-netdev", fmt.Sprintf("socket,id=link,connect=127.0.0.1:%d", ports[node-1]))
	}
	args = append(args, "-netdev", "hubport,id=link,hubid=0")
	for i, port := range ports {
		args = append(args,
			"-netdev", fmt.Sprintf("socket,id=peer%d,listen=127.0.0.1:%d", i, port),
			"-netdev", fmt.Sprintf("hubport,id=port%d,hubid=0,netdev=peer%d", i, i))
	}
	return args
}
