package datasource_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"kiln/overlay/config"
	"kiln/overlay/config/plan"
	"kiln/overlay/node/datasource"
)

func TestConfigDriveNetwork(t *testing.T) {
	options := datasource.WithFATDrive(t, "CONFIG-2", map[string]string{
		"openstack/latest/meta_data.json": `{"uuid": "42", "hostname": "node"}`,
		"openstack/latest/network_data.json": `{
  "links": [
    {"id": "tap0a1b2c3d-4e5f-long", "type": "ovs", "ethernet_mac_address": "52:54:00:00:00:01", "mtu": null},
    {"id": "b", "type": "bond", "bond_links": ["tap0a1b2c3d-4e5f-long"], "bond_mode": "802.3ad", "bond_miimon": 100},
    {"id": "v", "type": "vlan", "vlan_link": "b", "vlan_id": 7}],
  "networks": [
    {"link": "b", "type": "ipv4_dhcp"},
    {"link": "v", "type": "ipv4", "ip_address": "192.0.2.5", "netmask": "255.255.255.0",
     "routes": [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.0.2.1"}]},
    {"link": "v", "type": "ipv6", "ip_address": "2001:db8::5", "netmask": "ffff:ffff:ffff:ffff::"}],
  "services": [{"type": "dns", "address": "192.0.2.53"}]}`,
	})
	sources, err := datasource.Load(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	p := config.Translate(sources, nil)
	if len(p.Diagnostics) > 0 || p.Hostname != "node" || p.InstanceID != "42" {
		t.Errorf("host name %q, instance %q\n%s", p.Hostname, p.InstanceID, p.Diagnostics)
	}
	var units string
	for _, f := range p.Files {
		units += string(f.Content)
	}
	for _, want := range []string{
		"52:54:00:00:00:01", "Bond=bond0", "Mode=802.3ad", "Id=7", "192.0.2.5/24", "2001:db8::5/64", "Gateway=192.0.2.1",
		"DNS=192.0.2.53",
	} {
		if !strings.Contains(units, want) {
			t.Errorf("no %s in:\n%s", want, units)
		}
	}
}

func load(t *testing.T, options datasource.Options, local string) *plan.Plan {
	t.Helper()
	options.Translate = func(fetched []plan.Source) *plan.Plan {
		return config.Translate(append(slices.Clone(fetched), plan.Source{Name: "local", Data: []byte(local)}), nil)
	}
	sources, err := datasource.Load(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	p := options.Translate(sources)
	if err := p.Diagnostics.Err(); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestEachCloudsInstanceData(t *testing.T) {
	const aws, gcp = "/latest/meta-data/", "/computeMetadata/v1/"
	for name, c := range map[string]struct {
		files          map[string]string
		template, want string
	}{
		"aws": {
			map[string]string{
				aws: "iam/\ninstance-id\nlocal-hostname\nlocal-ipv4\nplacement/", aws + "instance-id": "42",
				aws + "iam/": "secret", aws + "iam/secret": "x", aws + "local-hostname": "node.internal",
				aws + "local-ipv4": "192.0.2.1",
				aws + "placement/": "availability-zone", aws + "placement/availability-zone": "eu-west-1b",
				"/latest/dynamic/instance-identity/document": `{"accountId": "7"}`,
			},
			"{{ region }} {{ ds.meta_data.local_ipv4 }} {{ ds.meta_data.placement.availability_zone }} " +
				"{{ ds.dynamic.instance_identity.document.accountId }} {{ ds.meta_data.iam is defined }}",
			"aws ec2 42 node eu-west-1 192.0.2.1 eu-west-1b 7 False",
		},
		"gcp": {
			map[string]string{
				gcp + "instance/id": "42", gcp + "instance/hostname": "node.c.internal",
				gcp + "instance/zone":                       "projects/1/zones/us-east1-c",
				gcp + "instance/attributes/?recursive=true": `{"my-role": "agent"}`, gcp +
					"project/attributes/?recursive=true": "{}",
			},
			"{{ region }} {{ availability_zone }} {{ ds.meta_data.instance_data.my_role }}",
			"gce gce 42 node us-east1 us-east1-c agent",
		},
		"openstack": {
			map[string]string{"/openstack/latest/meta_data.json": `{"uuid": "42", "hostname": "node", ` +
				`"availability_zone": "z", "meta": {"a": "b"}}`},
			"{{ availability_zone }} {{ ds.meta_data.uuid }} {{ ds.meta_data.meta.a }}", "openstack openstack 42 node z 42 b",
		},
		"hetzner": {
			map[string]string{
				"/hetzner/v1/metadata":                  "instance-id: 42\nhostname: node",
				"/hetzner/v1/metadata/private-networks": "- ip: 10.0.0.2",
			},
			"{{ ds.meta_data.private_networks[0].ip }}", "hetzner hetzner 42 node 10.0.0.2",
		},
		"digitalocean": {
			map[string]string{"/metadata/v1.json": `{"droplet_id": 42, "hostname": "node", "region": "ams3", ` +
				`"interfaces": {"public": [{"mac": "m"}]}}`},
			"{{ availability_zone }} {{ ds.meta_data.interfaces.public[0].mac }}", "digitalocean digitalocean 42 node ams3 m",
		},
	} {
		t.Run(name, func(t *testing.T) {
			options := datasource.WithCloud(t, name, c.files)
			for _, options.Network = range []bool{true, false} {
				p := load(t, options, "## template: jinja\n#!{{ v1.cloud_name }} {{ platform }} {{ ds.meta_data.instance_id "+
					"}} {{ local_hostname }} "+c.template)
				if got := string(p.Commands[0].Script); got != "#!"+c.want {
					t.Errorf("got %s, want %s", got, c.want)
				}
			}
		})
	}
}

const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB"

func TestGCPKeysGoToTheirUsers(t *testing.T) {
	const gcp = "/computeMetadata/v1/"
	p := load(t, datasource.WithCloud(t, "gcp", map[string]string{
		gcp + "instance/id": "42", gcp + "instance/hostname": "node", gcp + "instance/attributes/?recursive=true": "{}",
		gcp + "project/attributes/?recursive=true": `{"ssh-keys": "ann:` + key + ` a\nstranger:` + key + ` s"}`,
	}), "users: [ann]")
	if len(p.Users) != 2 || len(p.Users[0].Keys) > 0 || !slices.Equal(p.Users[1].Keys, []string{key + " a"}) {
		t.Errorf("users = %+v", p.Users)
	}
}

func TestSecondVendorData(t *testing.T) {
	p := load(t, datasource.WithFATDrive(t, "config-2", map[string]string{
		"openstack/latest/meta_data.json":    `{"uuid": "42"}`,
		"openstack/latest/vendor_data.json":  `["#cloud-config\ntimezone: UTC", "#cloud-config\nhostname: first"]`,
		"openstack/latest/vendor_data2.json": `{"cloud-init": "#cloud-config\nhostname: second", "static": {}}`,
	}), "")
	if p.Hostname != "second" || p.Timezone != "UTC" {
		t.Errorf("host name %q, time zone %q", p.Hostname, p.Timezone)
	}
}

func TestIncludesWithinIncludes(t *testing.T) {
	options := datasource.WithCloud(t, "openstack", map[string]string{
		"/openstack/latest/meta_data.json": `{"uuid": "42"}`, "/42.yaml": "hostname: included",
	})
	inner := "## template: jinja\n#include\n" + options.MetadataURL + "/{{ instance_id }}.yaml"
	if err := os.WriteFile(options.Root+"/inner", []byte(inner), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, options.Network = range []bool{true, false} {
		if p := load(t, options, "#include\nfile:///inner"); p.Hostname != "included" {
			t.Errorf("host name %q\n%s", p.Hostname, p.Diagnostics)
		}
	}
}

func TestRaspberryPiImager(t *testing.T) {
	p := load(t, datasource.WithBootPartition(t, map[string]string{
		"meta-data": "instance-id: rpi-imager-1\n",
		"user-data": `#cloud-config
manage_resolv_conf: false
hostname: pi-1
manage_etc_hosts: true
packages: [avahi-daemon]
apt: {preserve_sources_list: true}
keyboard: {model: pc105, layout: "gb"}
user: {name: ann, shell: /bin/bash, lock_passwd: true, ssh_authorized_keys: ["` + key + `"], sudo: null}
ssh_pwauth: false
rpi: {interfaces: {serial: true}}
runcmd:
  - [ systemctl, enable, --now, ssh ]
`,
		"network-config": `network:
  version: 2
  ethernets: {eth0: {dhcp4: true, dhcp6: true, optional: true}}
  wifis:
    wlan0: {dhcp4: true, regulatory-domain: "GB", optional: true,
      access-points: {"home": {password: "` + strings.Repeat("0a", 32) + `"}}}
`,
	}), "")
	if p.K3sWaits() || p.Hostname != "pi-1" || len(p.Users) != 2 || len(p.Users[1].Keys) != 1 || len(p.Units) != 1 {
		t.Errorf("host name %q, users %+v, units %q\n%s", p.Hostname, p.Users, p.Units, p.Diagnostics)
	}
}
