package advice

import (
	"regexp"
	"slices"
	"strings"

	"kiln/k3s"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/plan"
)

// unreadFiles lists the files that are written for programs which a node does not have, with what to
// do instead. Where a Debian package is named, an image with that package does read them.
var unreadFiles = []struct{ form, reader, advice string }{
	{`/etc/conf\.d/qemu-guest-agent$`, "", guestAgentAdvice},
	{`/etc/conf\.d/(ntpd|chronyd)$|/etc/(ntpd?|chrony)\.conf$`, "", ntpAdvice},
	{`/etc/chrony/`, "chrony", ntpAdvice},
	{`/etc/ntpsec/`, "ntpsec", ntpAdvice},
	{`/etc/(connman/|network/|conf\.d/net$|dhcpcd\.|dhcp/dhclient|sysconfig/network|wicked/|netctl/)|/var/lib/connman/`,
		"", networkAdvice},
	{`/etc/NetworkManager/`, "network-manager", networkAdvice},
	{`(/etc/wpa_supplicant|/etc|/boot(/firmware)?)/wpa_supplicant\.conf$|/var/lib/iwd/`, "",
		"describe the radio under network.wifis"},
	{`/etc/resolvconf(/|\.conf$)|/etc/resolv\.conf\.(head|tail)$`, "", "list the servers under resolv_conf.nameservers"},
	{`/etc/(conf\.d/|runlevels/|rc\.conf$)`, "",
		"nodes run systemd, not OpenRC; write a unit's settings to /etc/systemd/system/NAME.service.d/"},
	{`/etc/init(\.d)?/`, "", "nodes run systemd, not OpenRC; " +
		"write a unit to /etc/systemd/system and start it with `systemctl start NAME` under run_cmd"},
	{`/etc/(crontabs|periodic)/`, "", cronAdvice},
	{`/etc/(cron\.\w+/|(ana)?crontab$)|/var/spool/cron/`, "cron", cronAdvice},
	{`/etc/(rc\.d/)?rc\.local$`, "", "run it under run_cmd"},
	{`/etc/cloud/`, "", "cloud-init itself does not run here; put its keys in this config"},
	{`/var/lib/cloud/scripts/per-boot/`, "", "run it under run_cmd"},
	{`/var/lib/cloud/scripts/`, "", "run it under runcmd"},
	{`/etc/rancher/(k3s|rke2)/(registr(y|ies)\.yml|registry\.yaml|registries\.(json|conf|yaml\.d/.*))$`, "",
		"name it registries.yaml, or use k3s.registries"},
	{`/etc/(rancher/|k3s/|rancher/k3os/)registries\.ya?ml$|/etc/containers/registries\.conf`, "", "use k3s.registries"},
	{`/(etc/(rancher/|k3s/)|var/lib/rancher/k3s/)config\.ya?ml$|/etc/rancher/k3s/config\.d/`, "",
		"put k3s's settings under k3s.config"},
	{`/(etc/rancher|var/lib/rancher)/k3s/manifests?/|/var/lib/rancher/k3s/server/manifest/`, "",
		"k3s applies /var/lib/rancher/k3s/server/manifests"},
	{`/etc/containerd/`, "",
		"k3s has its own containerd; use k3s.registries, or a template in /var/lib/rancher/k3s/agent/etc/containerd"},
	{`/etc/docker/`, "docker.io", "nodes run containerd; put mirrors under k3s.registries"},
	{`/etc/(default|sysconfig)/kubelet$`, "", "put the kubelet's flags under k3s.config." + k3s.KubeletArg},
	{`/etc/systemd/system/containerd\.service\.d/`, "containerd",
		"k3s runs containerd itself; put variables under k3s.env"},
	{`/etc/(apt/|apk/|dnf/|yum\.(conf$|repos\.d/)|zypp/)`, "",
		"a node has no package manager; packages and their mirror belong in kiln.yaml"},
	{`/etc/sysctl\.conf$`, "", "use k3os.sysctls, or a file in /etc/sysctl.d"},
	{`/etc/modules$`, "", "use k3os.modules, or a file in /etc/modules-load.d"},
	{`/etc/timezone$`, "", "write `timezone: Area/City`"},
	{`/etc/(default/(keyboard|console-setup)|locale\.gen)$`, "", "the console has the US layout and the C.UTF-8 locale"},
	{`/etc/(default/grub|grub\.d/)|/boot/(firmware/)?cmdline\.txt$`, "", "the kernel's command line is set in kiln.yaml"},
	{`/etc/pki/(ca-)?trust/|/usr/local/share/ca-certificates/.*\.(pem|cer)$`, "",
		"list the certificate under ca_certs.trusted"},
	{`/etc/rsyslog\.`, "rsyslog", "logs go to the journal; or " + packageAdvice},
	{`/etc/logrotate\.`, "logrotate", packageAdvice},
	{`/etc/iptables/`, "iptables-persistent", "load it with iptables-restore under run_cmd"},
	{`/etc/nftables\.conf$`, "nftables", packageAdvice},
	{`/etc/ufw/`, "ufw", packageAdvice},
	{`/etc/firewalld/`, "firewalld", packageAdvice},
	{`/etc/fail2ban/`, "fail2ban", packageAdvice},
	{`/etc/multipath(\.conf$|/)`, "multipath-tools", packageAdvice},
}

const (
	cronAdvice    = "nodes have no cron; write a timer to /etc/systemd/system"
	packageAdvice = "add its program under packages: in kiln.yaml"
)

var unreadForms = func() (forms []*regexp.Regexp) {
	for _, u := range unreadFiles {
		forms = append(forms, regexp.MustCompile("^(?:"+u.form+")"))
	}
	return forms
}()

// OnScript advises on a file under write_files, if it can be run.
func (a *Advisor) OnScript(f draft.File) {
	if f.Mode&0o100 != 0 && !strings.HasPrefix(f.Path, "/etc/init.d/") {
		a.onScript(f, "the script "+f.Path, scriptRules)
	}
}

// OnPath warns of a file that is written where nothing reads it.
func (a *Advisor) OnPath(f draft.File) {
	for _, other := range k3s.All {
		if d := a.Distribution; other != d && plan.Within(f.Path, other.ConfigDir, other.DataDir) {
			a.Warnf(f.At, "%s is written, but nothing reads it: the node runs %s, whose files are in %s and %s",
				f.Path, d.Name, d.ConfigDir, d.DataDir)
			return
		}
	}
	i := slices.IndexFunc(unreadForms, func(form *regexp.Regexp) bool { return form.MatchString(f.Path) })
	if i >= 0 && !a.HasPackage(unreadFiles[i].reader) {
		a.Warnf(f.At, "%s is written, but nothing reads it: %s", f.Path, unreadFiles[i].advice)
	}
}
