// Package userdata takes the documents and scripts out of the forms in which config reaches a node: gzip, MIME,
// archives, includes, templates and the kernel's command line.
package userdata

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

// MaxWrapping bounds gzip, MIME, archives and includes inside each other.
const MaxWrapping = 8

var (
	gzipMagic   = []byte{0x1f, 0x8b}
	jinjaHeader = regexp.MustCompile(`(?i)^\s*##\s*template:\s*jinja[ \t]*(\n|$)`)
	// lateHeader is that header under other comments or a document marker, where cloud-init misses it too.
	lateHeader = regexp.MustCompile(`(?i)^((#.*|---)?\n){1,20}##\s*template:\s*jinja`)
	// formMark starts each of cloud-init's forms of user data.
	formMark = regexp.MustCompile(`(?i)^\s*(#!|#cloud-(config(-archive|-jsonp)?|boothook)|#part-handler)`)
)

// Reader hands what its Sources hold to its functions, with the draft's Part set to where that was found.
type Reader struct {
	*draft.Draft
	Sources []plan.Source
	// These take a document of their kind.
	Config, MetaData, Network func(value.Value)
	Script                    func(phase plan.Phase, once bool, script []byte)
	// Ignored takes the text of a part whose type is not known.
	Ignored func(text string)
	// Access holds the keys that are read even from a config that does not parse.
	Access value.Keys

	// instance holds the variables of templates, once one needs them.
	instance map[string]any
}

// Read reads all the sources in order.
func (r *Reader) Read() {
	for _, s := range r.Sources {
		if s.Kind == plan.Included {
			continue
		}
		r.StartPart(s.Name)
		r.Room = yamldoc.MaxSize
		switch {
		case s.Err != nil:
			r.Unreadable(s.Err)
		case s.Kind == plan.Cmdline:
			r.readCmdline(string(s.Data))
		case s.Kind == plan.MetaData:
			r.readYAML(s.Data, r.MetaData)
		case s.Kind == plan.NetworkConfig:
			r.readYAML(s.Data, r.Network)
		default:
			r.readUserData(s.Data, 0)
		}
	}
}

// readUserData tells the forms of user data apart by their first bytes, as cloud-init does.
func (r *Reader) readUserData(data []byte, depth int) {
	switch {
	case len(data) > yamldoc.MaxSize:
		r.Unreadable(draft.ErrTooLarge)
	case depth > MaxWrapping:
		r.Unreadable(fmt.Errorf("has more than %d layers of gzip, MIME and #include", MaxWrapping))
	case bytes.HasPrefix(data, gzipMagic):
		if plain, err := r.Gunzip(data); err != nil {
			r.Unreadable(err)
		} else {
			r.readUserData(plain, depth+1)
		}
	case headersAt(data) >= 0:
		r.readMIME(data, depth+1)
	default:
		r.readText(data, depth)
	}
}

func (r *Reader) readText(data []byte, depth int) {
	text := draft.PlainText(data)
	var line func(int) int
	if jinjaHeader.MatchString(text) {
		filled, ok := r.fillIn(text)
		if !ok {
			return
		}
		// To YAML the header is a comment, which keeps the lines in their places.
		data, line = []byte(filled.Text), filled.Line
		if text = filled.Text[len(jinjaHeader.FindString(filled.Text)):]; strings.HasPrefix(strings.TrimSpace(text), "#!") {
			data = []byte(text)
		}
	} else if lateHeader.MatchString(text) {
		r.Warnf(r.Whole(), "is not filled in as a template; make `## template: jinja` its first line")
	}
	switch mark := strings.ToLower(strings.TrimSpace(formMark.FindString(text))); {
	case mark == "#!":
		r.Script(plan.PhaseRun, true, data)
	case mark == "#cloud-boothook":
		_, script, _ := strings.Cut(strings.TrimLeft(text, " \t\n"), "\n")
		r.Script(plan.PhaseBoot, false, []byte(script))
	case mark == "#cloud-config-archive":
		r.readArchive(data, depth+1)
	case mark == "#cloud-config-jsonp":
		r.Unreadable(errJSONPatch)
	case mark == "#part-handler":
		r.Warnf(r.Whole(), "a part handler is ignored, as a node has no Python; use a script")
	case includeStart.MatchString(text):
		r.readIncludes(text, depth+1)
	default:
		roots, err := draft.Parse(r.Part.Layer.File, data)
		if line != nil {
			err = renumber(roots, err, line)
		}
		if r.readDocuments(roots, err, r.Config); err != nil {
			r.salvage(data)
		}
	}
}

func (r *Reader) readYAML(data []byte, read func(value.Value)) {
	roots, err := draft.Parse(r.Part.Layer.File, data)
	r.readDocuments(roots, err, read)
}

func (r *Reader) readDocuments(roots []*yaml.Node, err error, read func(value.Value)) {
	if err != nil {
		r.Unreadable(err)
	}
	if len(roots) > maxParts {
		r.Unreadable(fmt.Errorf("has more than the limit of %d documents", maxParts))
		return
	}
	for _, root := range roots {
		v := r.Root(r.Part.Layer.File, root)
		if root.Kind != yaml.MappingNode && !v.IsEmpty() {
			r.Unreadable(diag.Errorf(v.At, "is not a cloud-config: write `key: value` lines with a space after each colon, "+
				"or start a script with #!"))
			continue
		}
		read(v)
	}
}
