// Package system reads the keys that set up the host: its name, network, time, kernel and certificates.
package system

import (
	"maps"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/network"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

// Reader holds the settings of the host, most of which each become one small file.
type Reader struct {
	*draft.Draft
	Network network.Config

	names                    names
	dataSources              draft.List[string]
	modules                  draft.List[string]
	sysctls                  map[string]*string
	sysctlsAt                diag.Pos
	dns, search, fallbackDNS draft.List[string]
	ntp, fallbackNTP         draft.List[string]
	wifi                     draft.List[value.Value]
	certificates             []string
	certificatesAt           diag.Pos
}

// Keys are those of a cloud-config's top level.
func (r *Reader) Keys() value.Keys {
	return value.Keys{
		"hostname":                  r.Vital(r.readHostname),
		"fqdn":                      r.Vital(r.readFQDN),
		"prefer_fqdn_over_hostname": r.Vital(value.Into(&r.names.preferFQDN, value.Value.Bool)),
		"preserve_hostname":         r.Vital(value.Into(&r.names.preserve, value.Value.Bool)),
		"network":                   r.Network.Read,
		"resolv_conf":               r.readResolvConf,
		"timezone":                  value.Into(&r.Plan.Timezone, timezone),
		"ntp":                       r.readNTP,
		"ca_certs":                  r.readCACerts,
	}
}

// K3osKeys are those of the k3os section.
func (r *Reader) K3osKeys() value.Keys {
	return value.Keys{
		"data_sources":    r.Vital(draft.Into(r.Draft, &r.dataSources, value.EachWord(dataSource))),
		"modules":         draft.Into(r.Draft, &r.modules, modules),
		"sysctls":         func(v value.Value) { r.readSysctls("", v) },
		"dns_nameservers": draft.Into(r.Draft, &r.fallbackDNS, value.EachWord(fallbackDNS)),
		"ntp_servers":     draft.Into(r.Draft, &r.fallbackNTP, network.Hosts),
		"wifi":            draft.Into(r.Draft, &r.wifi, value.Value.Items),
	}
}

// Finish gives the plan the settings and their files.
func (r *Reader) Finish() {
	r.Plan.Hostname, r.Plan.FQDN = r.names.result()
	r.Plan.DataSources = r.dataSources.Items
	r.finishModules()
	r.finishSysctls()
	r.finishNTP()
	r.finishCertificates()
	r.finishNetwork()
}

// generateLines writes a file of lines, unless there are none.
func (r *Reader) generateLines(path string, lines []string, at diag.Pos) {
	if len(lines) > 0 {
		r.Generate(path, []byte(unitfile.Header+strings.Join(lines, "\n")+"\n"), at)
	}
}

// generateSection writes a systemd drop-in of lists, unless all are empty.
func (r *Reader) generateSection(path, section string, lists map[string]draft.List[string]) {
	var at diag.Pos
	options := unitfile.Options{}
	for _, name := range slices.Sorted(maps.Keys(lists)) {
		if l := lists[name]; len(l.Items) > 0 {
			options[name], at = strings.Join(l.Items, " "), l.At
		}
	}
	if len(options) > 0 {
		r.Generate(path, new(unitfile.File).Section(section, options).Bytes(), at)
	}
}

func dataSource(v value.Value) string {
	name := v.Word()
	if strings.HasPrefix(name, "http://") || strings.HasPrefix(name, "https://") || strings.HasPrefix(name, "file://") {
		return name
	}
	if name = strings.ToLower(name); slices.Contains(plan.SourceNames(), name) {
		return name
	}
	v.Warnf("is not a data source that kiln reads, and is ignored%s", diag.SuggestOrList(name, plan.SourceNames()))
	return ""
}
