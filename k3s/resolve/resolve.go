// Package resolve works out a node's k3s settings from its sources and files.
package resolve

import "kiln/k3s"

// Config works out how k3s runs. It has no side effect.
func Config(in k3s.Input) *k3s.Config { return k3s.Resolve(in) }

// ReadFiles reads a distribution's config files from dir, and gives them the paths that they have on a node.
func ReadFiles(_ *k3s.Distribution, dir string) ([]k3s.File, error) { return k3s.ReadFiles(dir) }
