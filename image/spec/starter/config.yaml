#cloud-config
# yaml-language-server: $schema=.schemas/config.json
# What differs from node to node. Check it with `kiln translate config.yaml`.
# .gitignore lists this file, as it is the place for tokens and passwords.

# The login is rancher, by SSH key only. Add a key, or github:<user>.
ssh_authorized_keys: []

# hostname: node1

k3s:
  role: server
  # Keys of k3s's own config file.
  config: {}
