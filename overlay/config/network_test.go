package config

import "testing"

const networkDir = "/etc/systemd/network/10-kiln-"

func TestNetplan(t *testing.T) {
	checkExamples(t, []example{
		{"static", one(`network:
  ethernets:
    lan:
      match: {macaddress: 52-54-00-AA-00-01}
      set-name: lan0
      mtu: 9000
      addresses: [10.0.0.2/255.255.255.0, "2001:DB8::2/64"]
      gateway6: fe80::1
      routes: [{to: default, via: 10.9.9.9}, {to: 10.1.0.0/16, via: 10.0.0.1, metric: 5}]
      nameservers: {addresses: 10.0.0.1, search: [a.example]}`),
			networkDir + "lan.link 644 [Match]|Kind=!*|PermanentMACAddress=52:54:00:aa:00:01|[Link]|…|Name=lan0\n" +
				networkDir + "lan.network 644 …[Link]|MTUBytes=9000|[Network]|DNS=10.0.0.1|Domains=a.example|[Address]|" +
				"Address=10.0.0.2/24|[Address]|Address=2001:db8::2/64|" +
				"[Route]|Gateway=fe80::1|[Route]|Gateway=10.9.9.9|GatewayOnLink=yes|[Route]|Destination=10.1.0.0/16|" +
				"Gateway=10.0.0.1|Metric=5"},
		{"a VLAN on a bond", one(`@network-config version: 2
bonds: {bond0: {interfaces: [eth0, eth1], parameters: {mode: active-backup, primary: eth1, mii-monitor-interval: 100}}}
vlans: {v7: {id: 7, link: bond0, dhcp4: true, dhcp4-overrides: {use-dns: false}}}`),
			networkDir + "bond0.netdev 644 [NetDev]|Kind=bond|Name=bond0|[Bond]|MIIMonitorSec=100ms|Mode=active-backup\n" +
				networkDir + "bond0.network 644 …VLAN=v7\n" +
				networkDir + "eth0.network 644 [Match]|Name=eth0|[Network]|Bond=bond0|LinkLocalAddressing=no\n" +
				networkDir + "eth1.network 644 …|PrimarySlave=yes\n" +
				networkDir + "v7.netdev 644 [NetDev]|Kind=vlan|Name=v7|[VLAN]|Id=7\n" +
				networkDir + "v7.network 644 …DHCP=ipv4|…UseDNS=no…"},
		{"merged by key", []string{"network: {ethernets: {eth0: {addresses: 10.0.0.2/8, mtu: 1400}}}",
			"network: {ethernets: {eth0: {addresses: 10.0.0.3/8}}}"},
			networkDir + "eth0.network 644 [Match]|Name=eth0|[Link]|MTUBytes=1400|[Address]|Address=10.0.0.3/8"},
		{"Wi-Fi",
			one(`network: {wifis: {wlan0: {regulatory-domain: de, access-points: {open: , 'a"é': {password: 'pass"word', ` +
				`hidden: true}}}}}`),
			networkDir + "wlan0.network…\n" +
				`/etc/wpa_supplicant/wpa_supplicant-wlan0.conf 600 …country=DE|network={|ssid="open"|key_mgmt=NONE|}|network={|` +
				`ssid=6122c3a9|…|psk=6551f047887c7a32ad3c8031699a8429a060d51fb4db4d7ab5ab35afa036da8c|scan_ssid=1|}` +
				"\nunits [wpa_supplicant@wlan0.service]"},
		{"faulty interfaces are left to DHCP",
			one("network:\n  ethernets: {eth0: {addresses: [10.0.0.2]}}\n" +
				"  bonds: {b: {interfaces: [eth1], parameters: {mode: x}}}\n  vlans: {v: {id: 1}}\n  eth2: {dhcp4: true}"), `
			error a:2: …prefix length…
			error a:3: …mode cannot be "x"…
			error a:4: interface v needs…
			warning a:5: …under ethernets…`},
		{"disabled", one("network: {config: disabled}"), ""},
		{"in meta-data", one("@meta-data network.encoding: base64\nnetwork: " + b64("ethernets: {ens3: {dhcp4: true}}")),
			networkDir + "ens3.network…"},
		{"in a netplan file",
			one(`write_files: [{path: /etc/netplan/1.yaml, content: "network: {ethernets: {ens3: {dhcp4: true}}}"}]`),
			networkDir + "ens3.network…"},
	})
}

func TestNetworkVersion1(t *testing.T) {
	checkExamples(t, []example{
		{"static", one(`@network-config version: 1
config:
- type: physical
  name: eth0
  subnets:
  - {type: static, address: 10.0.0.2, netmask: 255.255.248.0, gateway: 10.0.0.1}
  - {type: ipv6_slaac}
- {type: route, destination: 10.8.0.0/16, gateway: 10.0.0.9}
- {type: nameserver, address: [10.0.0.1], search: [a.example]}`),
			networkDir + "eth0.network 644 [Match]|Name=eth0|[Network]|IPv6AcceptRA=yes|[Address]|Address=10.0.0.2/21|" +
				"[Route]|Gateway=10.0.0.1|[Route]|Destination=10.8.0.0/16|Gateway=10.0.0.9\n" +
				"/etc/systemd/resolved.conf.d/50-kiln.conf 644 [Resolve]|DNS=10.0.0.1|Domains=a.example"},
		{"a bond",
			one("@network-config {version: 1, config: [{type: bond, name: b, bond_interfaces: [e], params: {bond-mode: 4, " +
				"bond_miimon: 100}}]}"),
			networkDir + "b.netdev 644 …MIIMonitorSec=100ms|Mode=802.3ad\n" + networkDir + "b.network…\n" + networkDir +
				"e.network…Bond=b…"},
		{"replaced by a config", []string{
			"@network-config {version: 1, config: [{type: physical, name: eth0, subnets: [{type: dhcp}]}]}",
			"network: {ethernets: {eth0: {addresses: 10.0.0.3/8}}}",
		}, networkDir + "eth0.network 644 [Match]|Name=eth0|[Address]|Address=10.0.0.3/8"},
	})
}

func TestConnman(t *testing.T) {
	const file = "write_files:\n- path: /var/lib/connman/default.config\n  content: |\n    "
	checkExamples(t, []example{
		{"provisioned",
			one(file + "[service_eth1]\n    Type = ethernet\n    IPv4 = 10.0.0.2/255.255.255.0/10.0.0.1\n    IPv6=off\n" +
				"    Nameservers=10.0.0.1, 10.0.0.3\n    Nonsense=1"),
			networkDir + "eth1.network 644 [Match]|Name=eth1|[Network]|DNS=10.0.0.1 10.0.0.3|IPv6AcceptRA=no|" +
				"LinkLocalAddressing=no|[Address]|Address=10.0.0.2/24|[Route]|Gateway=10.0.0.1\n" +
				"warning a:9: …Nonsense…"},
		{"saved",
			one(file + "[ethernet_525400aa0001_cable]\n    IPv4.method=manual\n    IPv4.local_address=10.0.0.2\n" +
				"    IPv4.netmask_prefixlen=8\n    Nameservers=10.0.0.1;"),
			networkDir + "525400aa0001.network 644 …PermanentMACAddress=52:54:00:aa:00:01|[Network]|DNS=10.0.0.1|[Address]|" +
				"Address=10.0.0.2/8"},
		{"Wi-Fi", one(file + "[service_home]\n    Type=wifi\n    Name=home\n    Passphrase=12345678\n    IPv6=on"),
			networkDir + "wlan0.network…DHCP=ipv4…\n/etc/wpa…psk=\"12345678\"…\nunits …"},
		{"faulty", one(file + "[service_x]\n    IPv4=10.0.0.300/24"), "error a:5: …"},
		{"replaced by path", []string{file + "[service_eth0]", file + "[service_eth1]"}, networkDir + "eth1.network…"},
	})
}
