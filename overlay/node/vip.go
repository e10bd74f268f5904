//go:build linux

package node

import (
	"os"

	"kiln/internal/diag"
	"kiln/k3s"
	"kiln/overlay/node/nettrial"
	"kiln/overlay/node/report"
	"kiln/overlay/node/vip"
)

// vipSettings has a server compete for the virtual IP that k3s has been started with.
func (d *Daemon) vipSettings() vip.Settings {
	setup := d.supervisor.Current
	if !d.supervisor.Started() || !setup.Config.VIP.IsValid() {
		return vip.Settings{}
	}
	// A server that once ran etcd keeps it, whatever its settings say.
	_, noMember := os.Stat(d.path(setup.Config.EtcdMemberDir()))
	return vip.Settings{
		Address: setup.Config.VIP, Node: setup.NodeName, Kubeconfig: d.path(setup.Config.NodeKubeconfig()),
		Alone: setup.Config.Datastore() == k3s.SQLite && os.IsNotExist(noMember),
	}
}

// lessOwnVIP keeps a holder that reaches only itself from taking that for a network. Beside other peers its
// server counts, or a node would lose that peer by becoming the holder.
func (d *Daemon) lessOwnVIP(reach nettrial.Reach) nettrial.Reach {
	if d.vip.Held && len(reach) == 1 {
		delete(reach, nettrial.Server)
	}
	return reach
}

func (d *Daemon) reportVIP(r *report.Report) {
	if address := d.vipSettings().Address; address.IsValid() {
		r.VIP = &report.VIP{Address: address.String(), Holder: d.vip.Holder, Held: d.vip.Held}
	}
	if d.vip.Fault != "" {
		r.Diagnostics.Errorf(diag.Pos{}, "%s", d.vip.Fault)
	}
}
