# kiln build --format qcow2; docs/proxmox.md has the qm lines. The same file serves libvirt.
name: lab
version: 1.0.0
boards: [vm-amd64]
k3s: {source: release, version: stable}
components: [coredns, local-storage, metrics-server]
# What Longhorn and NFS volumes ask of a host.
packages: [open-iscsi, nfs-common]
services: [iscsid.socket]
