package layout

// KeptFile holds what a node keeps under /etc. If it exists, the init has kiln-node restore that.
const KeptFile = StateDir + "/etc.json"
