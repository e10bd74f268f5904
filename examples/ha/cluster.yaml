# Three servers, which survive the loss of any one, and an agent. kiln makes the tokens and the host keys.
# Try it as it is: kiln build && kiln run --cluster cluster.yaml --dir lab
# For real machines, add your key and replace the 192.0.2.x addresses. Then: kiln flash IMAGE DEVICE --node s1
name: ha
# Public SSH keys, as in ~/.ssh/id_ed25519.pub. They log in, and open the secrets and the backups.
owners: []
# The API's address, which one healthy server holds.
vip: 192.0.2.10
network: {gateway: 192.0.2.1, nameservers: [192.0.2.1]}
nodes:
  # etcd's members need addresses that never change.
  - {name: s1, role: server, address: 192.0.2.11/24}
  - {name: s2, role: server, address: 192.0.2.12/24}
  - {name: s3, role: server, address: 192.0.2.13/24}
  # This one takes its address from DHCP.
  - {name: a1, role: agent}
