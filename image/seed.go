package image

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"

	"kiln/image/disk/nocloud"
	"kiln/internal/diag"
	"kiln/internal/progress"
	"kiln/internal/yamldoc"
	"kiln/overlay"
)

// SeedOptions say what goes on a NoCloud drive.
type SeedOptions struct {
	// Config is the file that becomes user-data, and NetworkConfig, if set, network-config.
	Config, NetworkConfig string
	// Hostname, if set, names a node whose config does not.
	Hostname string
	// InstanceID defaults to a hash of all the rest, so that a changed drive is a new instance.
	InstanceID string
	// Output is the path of the ISO image.
	Output string
	// Progress receives warnings.
	Progress io.Writer
}

// Seed checks a config and writes it to a NoCloud drive.
func Seed(o SeedOptions) error {
	files, sources, hash := map[string][]byte{}, []overlay.Source{}, sha256.New()
	for _, input := range []struct{ name, path string }{{"network-config", o.NetworkConfig}, {"user-data", o.Config}} {
		if input.path == "" && input.name != "user-data" {
			continue
		}
		if sameFile(input.path, o.Output) {
			return fmt.Errorf("%s is an input; name another file for the drive", o.Output)
		}
		data, err := yamldoc.ReadFile(input.path)
		if err != nil {
			return err
		}
		files[input.name], sources = data, append(sources, overlay.Source{Name: input.path, Data: data})
		fmt.Fprintf(hash, "%q", data)
	}
	fmt.Fprintf(hash, "%q", o.Hostname)
	// JSON is YAML too, and keeps a name like 0123 a string.
	meta, err := json.Marshal(struct {
		InstanceID string `json:"instance-id"`
		Hostname   string `json:"local-hostname,omitempty"`
	}{cmp.Or(o.InstanceID, fmt.Sprintf("kiln-%.8x", hash.Sum(nil))), o.Hostname})
	if err != nil {
		return err
	}
	files["meta-data"] = append(meta, '\n')
	sources = append([]overlay.Source{{Name: "meta-data", Data: meta}}, sources...)
	t := overlay.Translate(sources, nil)
	if o.Hostname != "" && t.Hostname() != overlay.Translate(sources[:1], nil).Hostname() {
		t.Diagnostics.Warnf(diag.Pos{File: o.Config}, "decides the host name, so --hostname %s has no effect; "+
			"remove hostname, fqdn and preserve_hostname from the config", o.Hostname)
	}
	if err := warnOrFail(t.Diagnostics, progress.New(o.Progress)); err != nil {
		return err
	}
	return nocloud.Write(o.Output, files)
}
