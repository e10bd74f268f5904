package nettrial

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"kiln/overlay/config/plan"
)

// network is the part of a plan that sets up the network.
type network struct {
	Files []file   `json:"files"`
	Units []string `json:"units"`
}

type file struct {
	Path        string      `json:"path"`
	Content     []byte      `json:"content"`
	Mode        fs.FileMode `json:"mode"`
	Owner       string      `json:"owner,omitempty"`
	Append      bool        `json:"append,omitempty"`
	DefaultMode bool        `json:"defaultMode,omitempty"`
}

func isNetworkUnit(name string) bool { return strings.HasPrefix(name, "wpa_supplicant@") }

func networkOf(p *plan.Plan) *network {
	n := &network{}
	for _, f := range p.Files {
		if f.OfNetwork() {
			n.Files = append(n.Files, file{f.Path, f.Content, f.Mode, f.Owner, f.Append, f.DefaultMode})
		}
	}
	for _, unit := range p.Units {
		if isNetworkUnit(unit) {
			n.Units = append(n.Units, unit)
		}
	}
	return n
}

// into returns a copy of p that has this network in place of its own.
func (n *network) into(p plan.Plan) *plan.Plan {
	p.Files = slices.DeleteFunc(slices.Clone(p.Files), plan.File.OfNetwork)
	for _, f := range n.Files {
		p.Files = append(p.Files, plan.File{
			Path: f.Path, Content: f.Content, Mode: f.Mode, Owner: f.Owner, Append: f.Append, DefaultMode: f.DefaultMode,
		})
	}
	p.Units = append(slices.DeleteFunc(slices.Clone(p.Units), isNetworkUnit), n.Units...)
	return &p
}

// sum identifies the network. Its units follow from its files.
func (n *network) sum() string {
	digest := sha256.New()
	for _, f := range n.Files {
		fmt.Fprintf(digest, "%q %d %q %t %q\n", f.Path, f.Mode, f.Owner, f.Append, f.Content)
	}
	return fmt.Sprintf("%x", digest.Sum(nil))
}
