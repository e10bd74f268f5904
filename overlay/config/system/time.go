package system

import (
	"cmp"
	_ "embed"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/network"
	"kiln/overlay/config/value"
)

func (r *Reader) readNTP(v value.Value) {
	servers := draft.Into(r.Draft, &r.ntp, network.Hosts)
	v.Read(value.Keys{
		"servers": servers, "pools": servers,
		"enabled": func(v value.Value) {
			if !v.Bool() {
				v.Warnf("is false, but a cluster's certificates need the right time, so the time daemon runs")
			}
		},
		"ntp_client": func(v value.Value) {
			if client := v.Word(); client != "auto" && client != "systemd-timesyncd" && !r.HasPackage(client) {
				v.Warnf("is ignored; the servers are given to the image's own time daemon")
			}
		},
	})
}

// finishNTP gives the time servers to the daemon that the image has.
func (r *Reader) finishNTP() {
	servers, at := value.Distinct(r.ntp.Items, r.fallbackNTP.Items), cmp.Or(r.ntp.At, r.fallbackNTP.At)
	switch {
	case len(servers) == 0:
	case r.HasPackage("chrony"):
		for i, server := range servers {
			servers[i] = "server " + server + " iburst"
		}
		r.generateLines("/etc/chrony/sources.d/kiln.sources", servers, at)
	case slices.ContainsFunc([]string{"ntpsec", "openntpd", "ntpd-rs"}, r.HasPackage):
		r.Warnf(at, "these time servers reach only systemd-timesyncd or chrony, and this image has another "+
			"time daemon; write its own config under write_files")
	default:
		r.generateSection("/etc/systemd/timesyncd.conf.d/50-kiln.conf", "Time",
			map[string]draft.List[string]{"NTP": r.ntp, "FallbackNTP": r.fallbackNTP})
	}
}

// zoneList holds the names of the tz database, so that the answer does not depend on what the machine
// that asks has installed. An old name is followed by the zone that it stands for.
//
//go:embed zones.txt
var zoneList string

var timezoneForm = regexp.MustCompile(`^[A-Za-z][\w+-]*(/[\w+-]+){0,2}$`)

// timezone returns a zone's name as a node has it: Debian leaves old names out.
func timezone(v value.Value) string {
	zone := v.Match(timezoneForm, "a time zone such as Europe/Berlin")
	var known []string
	for line := range strings.Lines(zoneList) {
		if names := strings.Fields(line); names[0] != "#" {
			if strings.EqualFold(names[0], zone) {
				return names[len(names)-1]
			}
			known = append(known, names[0])
		}
	}
	if zone != "" {
		v.Warnf("is not a time zone that kiln knows, and a node that lacks it stays on UTC%s", diag.Suggest(zone, known))
	}
	return zone
}
