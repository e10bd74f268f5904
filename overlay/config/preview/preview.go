// Package preview shows a plan to someone who has not booted it yet.
package preview

import (
	"fmt"
	"net/url"
	"strings"

	"kiln/internal/diag"
	"kiln/k3s"
	"kiln/overlay/config/plan"
)

const masked = "********"

// Summary is a plan with its secrets masked or not. Its JSON form is that of `kiln translate --json`.
type Summary struct {
	Role            k3s.Role            `json:"role"`
	Args            []string            `json:"args"`
	Disabled        []string            `json:"disabled"`
	Dropins         map[string]string   `json:"dropins"`
	Effective       map[string][]string `json:"effective"`
	Env             map[string]string   `json:"env"`
	Waits           bool                `json:"k3sWaits"`
	Hostname        string              `json:"hostname,omitempty"`
	FQDN            string              `json:"fqdn,omitempty"`
	InstanceID      string              `json:"instanceId,omitempty"`
	Timezone        string              `json:"timezone,omitempty"`
	UpgradeDeadline string              `json:"upgradeDeadline,omitempty"`
	VIP             string              `json:"vip,omitempty"`
	Peers           []string            `json:"peers,omitempty"`
	DataSources     []string            `json:"dataSources,omitempty"`
	Users           []user              `json:"users"`
	Files           []file              `json:"files,omitempty"`
	Mounts          []mount             `json:"mounts,omitempty"`
	Units           []string            `json:"units,omitempty"`
	Commands        []command           `json:"commands,omitempty"`
	Diagnostics     diag.List           `json:"diagnostics"`

	distribution *k3s.Distribution
}

type user struct {
	Name     string   `json:"name"`
	Keys     []string `json:"keys,omitempty"`
	KeyURLs  []string `json:"keyUrls,omitempty"`
	Password string   `json:"password,omitempty"`
	Groups   []string `json:"groups,omitempty"`
	Sudo     []string `json:"sudo,omitempty"`
}

type file struct {
	Path   string `json:"path"`
	Mode   string `json:"mode"`
	Owner  string `json:"owner,omitempty"`
	Size   int    `json:"size"`
	Append bool   `json:"append,omitempty"`
	// Content is left out if it may hold a secret.
	Content string `json:"content,omitempty"`
}

type mount struct {
	Device string `json:"device"`
	Path   string `json:"path"`
	Format string `json:"format,omitempty"`
	// FormatDevice and PartitionDisk are what is formatted and partitioned if blank, where fs_setup names them.
	FormatDevice  string `json:"formatDevice,omitempty"`
	PartitionDisk string `json:"partitionDisk,omitempty"`
}

type command struct {
	Phase plan.Phase `json:"phase"`
	Once  bool       `json:"once"`
	// Text is left out unless secrets are shown, as commands often hold some.
	Text string `json:"text,omitempty"`
	diag.Pos
}

// Of summarises p.
func Of(p *plan.Plan, showSecrets bool) Summary {
	config := p.K3s.Config
	if !showSecrets {
		config = config.Masked()
	}
	s := Summary{
		Role: config.Role, Args: config.Args, Dropins: config.Dropins, Effective: config.Effective(),
		Env: map[string]string{}, Disabled: append([]string{}, config.Disabled...), distribution: config.Distribution(),
		Waits: p.K3sWaits(), Hostname: p.Hostname, FQDN: p.FQDN, InstanceID: p.InstanceID, Timezone: p.Timezone,
		DataSources: urls(p.DataSources, showSecrets), Units: p.Units, Diagnostics: append(diag.List{}, p.Diagnostics...),
	}
	s.Peers = p.Peers
	if p.UpgradeDeadline > 0 {
		s.UpgradeDeadline = p.UpgradeDeadline.String()
	}
	if config.VIP.IsValid() {
		s.VIP = config.VIP.String()
	}
	for _, v := range config.Env {
		s.Env[v.Key] = v.Value
	}
	for _, u := range p.Users {
		if u.Password != "" && !showSecrets {
			u.Password = masked
		}
		s.Users = append(s.Users, user{u.Name, u.Keys, urls(u.KeyURLs, showSecrets), u.Password, u.Groups, u.Sudo})
	}
	for _, f := range p.Files {
		shown := file{Path: f.Path, Owner: f.Owner, Size: len(f.Content), Append: f.Append}
		shown.Mode = fmt.Sprintf("%04o", f.Mode.Perm())
		if showSecrets || !f.Secret {
			shown.Content = string(f.Content)
		}
		s.Files = append(s.Files, shown)
	}
	for _, m := range p.Mounts {
		shown := mount{Device: m.Device, Path: m.Path}
		if !showSecrets {
			shown.Device = k3s.MaskURLs(m.Device)
		}
		if m.Format {
			shown.Format, shown.FormatDevice, shown.PartitionDisk = m.Type, m.Setup.Device, m.Setup.Disk
		}
		s.Mounts = append(s.Mounts, shown)
	}
	for _, c := range p.Commands {
		shown := command{Phase: c.Phase, Once: c.Once, Pos: c.At}
		if showSecrets {
			if shown.Text = string(c.Script); len(c.Argv) > 0 {
				shown.Text = c.Argv[len(c.Argv)-1]
			}
		}
		s.Commands = append(s.Commands, shown)
	}
	return s
}

// urls takes logins and queries, which may be secret, out of URLs.
func urls(list []string, showSecrets bool) []string {
	var shown []string
	for _, text := range list {
		if !showSecrets && strings.ContainsAny(text, "@?") {
			u, err := url.Parse(text)
			if text = masked; err == nil {
				text = u.Scheme + "://" + u.Host + u.Path
			}
		}
		shown = append(shown, text)
	}
	return shown
}
