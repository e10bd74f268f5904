package config

import (
	"regexp"
	"slices"
	"strings"
)

type advice struct {
	form *regexp.Regexp
	text string
}

func adviceFor(table []advice, text string) string {
	for _, a := range table {
		if a.form.MatchString(text) {
			return a.text
		}
	}
	return ""
}

const (
	guestAgentAdvice = "add qemu-guest-agent under packages: in kiln.yaml, and it finds its port by itself"
	ntpAdvice        = "systemd-timesyncd always runs, so list the servers under k3os.ntp_servers"
	networkAdvice    = "describe the network under network:"
)

var commandAdvice = []advice{
	{regexp.MustCompile(`(rc-(update|service)|/etc/(init\.d|runlevels))\b.*\b(ntpd|chronyd)\b`), "uses OpenRC, which nodes do not have; remove it: " + ntpAdvice},
	{regexp.MustCompile(`(rc-(update|service)|/etc/(init\.d|runlevels))\b.*\biscsid\b`), "uses OpenRC, which nodes do not have; in kiln.yaml write `packages: [open-iscsi]` and `services: [iscsid.socket]`"},
	{regexp.MustCompile(`(rc-(update|service)|/etc/(init\.d|runlevels))\b.*\b(rpc\.statd|rpcbind|nfs)`), "uses OpenRC, which nodes do not have; in kiln.yaml write `packages: [nfs-common]`, which starts it when needed"},
	{regexp.MustCompile(`(rc-(update|service)|/etc/(init\.d|runlevels))\b.*\bqemu-guest-agent\b`), "uses OpenRC, which nodes do not have; " + guestAgentAdvice},
	{regexp.MustCompile(`\bconnman(ctl)?\b|\bnetplan (apply|generate)\b`), "uses a network manager that nodes do not have; remove it, and " + networkAdvice},
	{regexp.MustCompile(`\brc-(update|service|status)\b|/etc/(init\.d|runlevels)/|(?m:^\s*(sudo )?service \S+ (re)?start)`), "uses OpenRC, which nodes do not have; write `systemctl start NAME` here, or list the unit under services: in kiln.yaml"},
	{regexp.MustCompile(`\b(apk add|(apt|apt-get|yum|dnf) (-\S+ )*(install|update|upgrade))\b`), "needs a package manager, which nodes do not have; list packages under packages: in kiln.yaml"},
	{
		regexp.MustCompile(`\bsystemctl (-\S+ )*(start|restart|enable) (-\S+ )*k3s(-agent)?(\.service)?($|[\s;])`),
		"starts k3s, which the node does itself once its commands have run; remove it",
	},
	{regexp.MustCompile(`\bcloud-init-per\b`), "needs cloud-init's programs; put what should run once under runcmd"},
	{regexp.MustCompile(`\bupdate-ca-certificates\b`), "is not needed; certificates under ca_certs or in /usr/local/share/ca-certificates are trusted without it"},
	{regexp.MustCompile(`\bln +(-[a-eg-z]+ +)+/usr/share/zoneinfo/`), "fails if /etc/localtime exists; write `timezone: Area/City`"},
}

// earlyAdvice is for what a config runs itself, which is always before k3s.
var earlyAdvice = append(slices.Clone(commandAdvice), advice{regexp.MustCompile(`\bkubectl +(-|apply|create|get|label|taint|wait)|/etc/rancher/k3s/k3s\.yaml|/k3s/server/(node-)?token`), "runs before k3s starts, when a new node has no cluster and no kubeconfig; move it to a script /etc/local.d/NAME.start that waits for them"})

// maxAdvised bounds the text of commands and scripts that is searched for things to advise on.
const maxAdvised = 128 << 10

// advise returns what to do about one line of shell, if anything.
func (t *translator) advise(table []advice, line string) string {
	if t.advised += len(line) + 16; t.advised > maxAdvised || strings.HasPrefix(strings.TrimSpace(line), "#") {
		return ""
	}
	return adviceFor(table, line)
}

// adviseOnScript gives each piece of advice once.
func (t *translator) adviseOnScript(f file, name string, table []advice) {
	if len(f.Content) > maxAdvised/4 {
		return
	}
	given := map[string]bool{"": true}
	for i, line := range strings.Split(string(f.Content), "\n") {
		if advice := t.advise(table, line); !given[advice] {
			given[advice] = true
			t.report.Warnf(f.place(i+1), "%s %s", name, advice)
		}
	}
}
