# One image for every node of the cluster in cluster.yaml.
name: ha
version: 1.0.0
boards: [vm-amd64]
k3s: {source: build}
components: [coredns, local-storage, metrics-server]
