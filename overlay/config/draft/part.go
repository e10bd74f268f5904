package draft

import (
	"slices"

	"kiln/internal/diag"
	"kiln/k3s"
)

// Part is a source, or one part of a multipart source.
type Part struct {
	Layer k3s.Layer
	// Appends says that its lists add to earlier ones, where they would replace them.
	Appends bool
}

// StartPart begins a source or a part of one.
func (d *Draft) StartPart(name string) {
	d.Part = &Part{Layer: k3s.Layer{File: name}}
	d.Parts = append(d.Parts, d.Part)
}

// Whole is the place of all of the current part.
func (d *Draft) Whole() diag.Pos { return diag.Pos{File: d.Part.Layer.File} }

// Order numbers the sources by name, from the lowest.
func (d *Draft) Order() map[string]int {
	order := map[string]int{}
	for i, p := range slices.Backward(d.Parts) {
		order[p.Layer.File] = i + 1
	}
	return order
}

// PartAt returns the part that a place is in.
func (d *Draft) PartAt(at diag.Pos) *Part {
	return d.Parts[max(d.Order()[at.File]-1, 0)]
}

// Settings are what the install script or a unit would give k3s.
type Settings struct {
	Env  []k3s.Pair
	Args []k3s.Value
}

// AddFallback adds settings that give way to those under the part's own keys.
func (p *Part) AddFallback(s Settings) {
	p.Layer.Env, p.Layer.Args = slices.Concat(s.Env, p.Layer.Env), slices.Concat(s.Args, p.Layer.Args)
}

// ArgsAt gives words as arguments that are all in one place.
func ArgsAt(at diag.Pos, words []string) []k3s.Value {
	args := make([]k3s.Value, len(words))
	for i, word := range words {
		args[i] = k3s.Value{Text: word, At: at}
	}
	return args
}
