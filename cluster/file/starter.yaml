# yaml-language-server: $schema=.schemas/cluster.json
# A whole cluster. Check it with `kiln translate --node s1`, and try it with `kiln run --cluster cluster.yaml`.
format: 1
name: NAME

# These keys log in to every node, and open the cluster's secrets and backups. Keep a second one, as a spare.
owners: OWNERS

# The API's address, which one healthy server holds.
# vip: 192.168.1.10

# Cloud-configs for every node. There are also serverConfig and agentConfig, and each node has a config of its own.
# config: [common.yaml]

# network: {gateway: 192.168.1.1, nameservers: [192.168.1.1]}

# One server keeps the cluster in SQLite, and three in etcd. A node with no address uses DHCP; give it a host
# if its name does not lead to it. A server that others join needs one or the other.
nodes:
  - {name: s1, role: server}
  # - {name: s2, role: server, address: 192.168.1.12/24, mac: "52:54:00:00:00:12"}
  # - {name: a1, role: agent, host: a1.lan, config: [gpu.yaml]}
