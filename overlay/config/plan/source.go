package plan

import "encoding/json"

// Kind says how a source's bytes are read.
type Kind string

// The kinds of source.
const (
	// Config is a cloud-config or user data: YAML of any dialect, a #! script, MIME multipart or gzip.
	Config Kind = "config"
	// VendorData is read like Config. It belongs before the user data that it came with.
	VendorData Kind = "vendor-data"
	// MetaData is YAML or JSON with instance-id, local-hostname, public-keys and network.
	// It belongs before vendor data.
	MetaData Kind = "meta-data"
	// NetworkConfig is cloud-init's network-config, version 1 or 2.
	NetworkConfig Kind = "network-config"
	// Cmdline is the kernel's command line.
	Cmdline Kind = "cmdline"
	// Included is the content of an Include. It is read where a config names its URL, and nowhere else.
	Included Kind = "included"
)

// Source is one input of a translation. The zero Kind means Config.
type Source struct {
	// Name is what diagnostics call the source. It must hold no secret.
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	Data []byte `json:"data"`
	// URL says which Include this is the content of. It may hold a secret.
	URL string `json:"url,omitempty"`
	// Instance is what a cloud adds to its MetaData for templates, in the form of cloud-init's instance-data.json.
	Instance json.RawMessage `json:"instance,omitempty"`
	// Err says why there is no Data. It becomes a diagnostic, and k3s waits.
	Err error `json:"-"`
}

// Include is a URL that a config names with #include.
type Include struct {
	URL string
	// Once limits it to one fetch for each instance.
	Once bool
}
