package draft

import (
	"maps"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/internal/layout"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

// UnitDir holds the units that a config adds.
const UnitDir = "/etc/systemd/system/"

// File is a file to write, or other text of a config, with where its content was written.
type File struct {
	plan.File
	From      *Part
	ContentAt diag.Pos
	// Verbatim says that the content's lines are the config's, from ContentAt on.
	Verbatim bool
	// Garbled says that the content could not be decoded.
	Garbled bool
}

// Place returns where a line of the content was written.
func (f File) Place(line int) diag.Pos {
	at := f.ContentAt
	if f.Verbatim && line > 0 {
		at.Line += line - 1
	}
	return at
}

// Locate notes where content comes from.
func (f *File) Locate(content value.Value, encoded bool) {
	f.ContentAt = content.At
	if f.Verbatim = !encoded && content.IsScalar() && content.Node.Style&yaml.LiteralStyle != 0; f.Verbatim {
		f.ContentAt.Line = content.Node.Line + 1
	}
}

// Hide keeps a file that holds a secret from all but its owner.
func (f *File) Hide(secret bool) {
	if secret {
		f.Secret, f.Mode = true, 0o600
	}
}

// Written returns the files under write_files, in order of path.
func (d *Draft) Written() []File {
	var list []File
	for _, name := range slices.Sorted(maps.Keys(d.Files)) {
		list = append(list, *d.Files[name])
	}
	return list
}

// Generate adds a file that comes of the key at a place.
func (d *Draft) Generate(path string, content []byte, at diag.Pos) *File {
	f := &File{File: plan.File{Path: path, Content: content, Mode: 0o644, At: at}}
	d.Generated = append(d.Generated, f)
	return f
}

// AbsolutePath takes a relative path from the root, which is where k3OS ran.
func AbsolutePath(v value.Value) string {
	name := v.Word()
	switch {
	case name == "":
	case !unitfile.IsLine(name) || len(name) > 4095:
		v.Errorf("holds a control character, ends in a backslash or is too long for a path")
	case slices.Contains(strings.Split(name, "/"), ".."):
		v.Errorf("holds \"..\"; write the whole path from /")
	case strings.HasPrefix(name, "~"):
		v.Errorf("starts with ~, which only a shell knows; write the whole path, such as /home/%s/…", layout.LoginUser)
	case path.Clean("/"+name) == "/":
		v.Errorf("cannot be the root itself")
	default:
		return path.Clean("/" + name)
	}
	return ""
}

// writableDirs are the folders of a node that are not on the read-only root.
var writableDirs = slices.Concat(layout.StateDirs, []string{
	"/etc", "/run", "/tmp", "/usr/local", "/proc", "/sys", "/dev", layout.StateMount,
})

// Writable reports whether a node can write to a path.
func (d *Draft) Writable(name string) bool {
	return plan.Within(name, writableDirs...) ||
		slices.ContainsFunc(d.Plan.Mounts, func(m plan.Mount) bool { return strings.HasPrefix(name, m.Path+"/") })
}
