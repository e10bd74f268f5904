package config

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/k3s"
	"kiln/overlay/config/network"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

// host holds the settings that each become one small file.
type host struct {
	dataSources              list[string]
	modules                  list[string]
	sysctls                  map[string]*string
	sysctlsAt                diag.Pos
	environment              map[string]k3s.Pair
	dns, search, fallbackDNS list[string]
	ntp, fallbackNTP         list[string]
	wifi                     list[value.Value]
	certificates             []string
	certificatesAt           diag.Pos
}

var (
	moduleForm = regexp.MustCompile(`^\w[\w-]*( +[\w.-]+(=[^\s\\#]*)?)*$`)
	sysctlForm = regexp.MustCompile(`^-?\w[\w*/.:@-]*$`)
)

func modules(v value.Value) []string {
	return value.Each(v.Items(), func(v value.Value) string {
		return v.Match(moduleForm, "a module's name, and then any parameters as name=value")
	})
}

// readSysctls takes dotted names, nested maps and lists of name=value alike.
func (t *translator) readSysctls(prefix string, v value.Value) {
	set := func(at diag.Pos, name, text string) {
		name, text = strings.TrimSpace(name), strings.TrimSpace(text)
		if !sysctlForm.MatchString(name) || text == "" || !unitfile.IsLine(text) {
			t.report.Errorf(at, "sysctl %.80q needs a name like net.ipv4.ip_forward and a value of one line", name)
			return
		}
		*entry(&t.host.sysctls, name), t.host.sysctlsAt = text, at
	}
	if !v.IsMap() {
		for _, pair := range pairs(v) {
			set(pair.At, prefix+pair.Key, pair.Value)
		}
		return
	}
	for _, e := range v.Entries() {
		if e.IsMap() {
			t.readSysctls(prefix+e.Key+".", e)
		} else if !e.IsNull() {
			set(e.At, prefix+e.Key, e.Text())
		}
	}
}

func fallbackDNS(v value.Value) []string {
	return value.Each(v.Words(), func(v value.Value) string {
		address := network.Address(v)
		if strings.HasPrefix(address, "127.") || address == "::1" {
			v.Warnf("is left out: %s is the node itself, which pods cannot reach by that address; name a server on the network", address)
			return ""
		}
		return address
	})
}

func (t *translator) readNTP(v value.Value) {
	servers := into(t, &t.host.ntp, network.Hosts)
	v.Read(value.Keys{
		"servers": servers, "pools": servers,
		"enabled": func(v value.Value) {
			if !v.Bool() {
				v.Warnf("is false, but a cluster's certificates need the right time, so the time daemon runs")
			}
		},
		"ntp_client": func(v value.Value) {
			if client := v.Word(); client != "auto" && client != "systemd-timesyncd" && !t.hasPackage(client) {
				v.Warnf("is ignored; the servers are given to the image's own time daemon")
			}
		},
	})
}

func (t *translator) readResolvConf(v value.Value) {
	search := into(t, &t.host.search, network.Domains)
	v.Read(value.Keys{"nameservers": into(t, &t.host.dns, network.Addresses), "searchdomains": search, "domain": search})
}

func (t *translator) readCACerts(v value.Value) {
	v.Read(value.Keys{
		"remove_defaults": value.Unsupported("replace /etc/ssl/certs with files: in kiln.yaml"),
		"trusted": func(v value.Value) {
			for _, item := range v.Items() {
				t.addCertificates(item)
			}
		},
	})
}

func (t *translator) addCertificates(v value.Value) {
	block, rest := pem.Decode([]byte(v.Text()))
	for first := true; block != nil || first; block, rest = pem.Decode(rest) {
		first = false
		if block == nil || block.Type != "CERTIFICATE" {
			v.Errorf("must hold certificates in PEM form and nothing else; start it with | to keep its line breaks")
			return
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			v.Errorf("holds a certificate that cannot be read (%v); paste it again", err)
			return
		}
		t.host.certificates, t.host.certificatesAt = append(t.host.certificates, string(pem.EncodeToMemory(block))), v.At
	}
}

func (t *translator) finishHost() {
	h := &t.host
	t.plan.Hostname, t.plan.FQDN = t.names.result()
	t.plan.DataSources = h.dataSources.items
	t.finishModules()
	if len(h.sysctls) > 0 {
		text := []byte(unitfile.Header)
		for _, name := range slices.Sorted(maps.Keys(h.sysctls)) {
			text = fmt.Appendf(text, "%s = %s\n", name, *h.sysctls[name])
		}
		t.generate("/etc/sysctl.d/90-kiln.conf", text, h.sysctlsAt)
	}
	t.finishNTP()
	if certificates := []byte(strings.Join(value.Distinct(h.certificates), "")); len(certificates) > 0 {
		t.generate("/etc/ssl/certs/ca-certificates.crt", certificates, h.certificatesAt).Append = true
	}
}

// finishNTP gives the time servers to the daemon that the image has.
func (t *translator) finishNTP() {
	h := &t.host
	servers, at := value.Distinct(h.ntp.items, h.fallbackNTP.items), cmp.Or(h.ntp.at, h.fallbackNTP.at)
	switch {
	case len(servers) == 0:
	case t.hasPackage("chrony"):
		text := []byte(unitfile.Header)
		for _, server := range servers {
			text = fmt.Appendf(text, "server %s iburst\n", server)
		}
		t.generate("/etc/chrony/sources.d/kiln.sources", text, at)
	case slices.ContainsFunc([]string{"ntpsec", "openntpd", "ntpd-rs"}, t.hasPackage):
		t.report.Warnf(at, "these time servers reach only systemd-timesyncd or chrony, and this image has another "+
			"time daemon; write its own config under write_files")
	default:
		t.generateSection("/etc/systemd/timesyncd.conf.d/50-kiln.conf", "Time",
			map[string]list[string]{"NTP": h.ntp, "FallbackNTP": h.fallbackNTP})
	}
}

func (t *translator) finishModules() {
	var options []byte
	for _, line := range t.host.modules.items {
		name, parameters, _ := strings.Cut(line, " ")
		t.plan.Modules = append(t.plan.Modules, name)
		if name == "bonding" && parameters != "" && !strings.Contains(parameters, "max_bonds") {
			// The parameters are for bond0, which systemd's own options stop the module from making.
			line += " max_bonds=1"
		}
		if parameters != "" {
			options = fmt.Appendf(options, "options %s\n", line)
		}
	}
	if t.plan.Modules = value.Distinct(t.plan.Modules); len(t.plan.Modules) > 0 {
		t.generate("/etc/modules-load.d/kiln.conf", []byte(unitfile.Header+strings.Join(t.plan.Modules, "\n")+"\n"), t.host.modules.at)
	}
	if options != nil {
		// Later options win, and the name sorts after systemd.conf.
		t.generate("/etc/modprobe.d/zz-kiln.conf", append([]byte(unitfile.Header), options...), t.host.modules.at)
	}
}

func (t *translator) finishNetwork() {
	h := &t.host
	for _, item := range h.wifi.items {
		t.network.AddWifi(item)
	}
	out := t.network.Render(&t.report)
	for _, f := range out.Files {
		t.files.generated = append(t.files.generated, &file{File: f})
	}
	t.plan.Units = append(t.plan.Units, out.Units...)
	if out.WifiAt.File != "" {
		t.needPackage("wpasupplicant", out.WifiAt, "Wi-Fi")
	}
	h.dns.items, h.search.items = value.Distinct(h.dns.items, t.network.DNS), value.Distinct(h.search.items, t.network.Search)
	t.generateSection("/etc/systemd/resolved.conf.d/50-kiln.conf", "Resolve", map[string]list[string]{"DNS": h.dns, "Domains": h.search, "FallbackDNS": h.fallbackDNS})
}

// generateSection writes a systemd drop-in of lists, unless all are empty.
func (t *translator) generateSection(path, section string, lists map[string]list[string]) {
	var at diag.Pos
	options := unitfile.Options{}
	for _, name := range slices.Sorted(maps.Keys(lists)) {
		if l := lists[name]; len(l.items) > 0 {
			options[name], at = strings.Join(l.items, " "), l.at
		}
	}
	if len(options) > 0 {
		t.generate(path, new(unitfile.File).Section(section, options).Bytes(), at)
	}
}

func dataSources(v value.Value) []string {
	return value.Each(v.Words(), func(v value.Value) string {
		name := v.Word()
		if strings.HasPrefix(name, "http://") || strings.HasPrefix(name, "https://") || strings.HasPrefix(name, "file://") {
			return name
		}
		if name = strings.ToLower(name); slices.Contains(plan.SourceNames(), name) {
			return name
		}
		v.Warnf("is not a data source that kiln reads, and is ignored%s", diag.SuggestOrList(name, plan.SourceNames()))
		return ""
	})
}
