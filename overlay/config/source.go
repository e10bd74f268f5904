package config

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

// maxWrapping bounds gzip, MIME, archives and includes inside each other.
const maxWrapping = 8

var (
	errTooLarge = fmt.Errorf("is larger than the limit of %d MiB for one config, unpacked", yamldoc.MaxSize>>20)
	gzipMagic   = []byte{0x1f, 0x8b}
	jinjaHeader = regexp.MustCompile(`(?i)^\s*##\s*template:\s*jinja[ \t]*(\n|$)`)
	// lateHeader is that header under other comments or a document marker, where cloud-init misses it too.
	lateHeader = regexp.MustCompile(`(?i)^((#.*|---)?\n){1,20}##\s*template:\s*jinja`)
	// formMark starts each of cloud-init's forms of user data.
	formMark = regexp.MustCompile(`(?i)^\s*(#!|#cloud-(config(-archive|-jsonp)?|boothook)|#part-handler)`)
)

func (t *translator) readSource(s plan.Source) {
	if s.Kind == plan.Included {
		return
	}
	t.startPart(s.Name)
	t.room = yamldoc.MaxSize
	if s.Err != nil {
		t.unreadable(s.Err)
		return
	}
	switch s.Kind {
	case plan.Cmdline:
		t.readCmdline(string(s.Data))
	case plan.MetaData:
		t.readYAML(s.Data, t.readMetaData)
	case plan.NetworkConfig:
		t.readYAML(s.Data, t.network.Read)
	default:
		t.readUserData(s.Data, 0)
	}
}

func (t *translator) whole() diag.Pos { return diag.Pos{File: t.part.layer.File} }

// unreadable reports a source of which nothing is known, and which may therefore have made the node an agent.
func (t *translator) unreadable(err error) {
	t.report.AddError(t.whole(), err)
	t.plan.K3s.Broken = true
}

// readUserData tells the forms of user data apart by their first bytes, as cloud-init does.
func (t *translator) readUserData(data []byte, depth int) {
	switch {
	case len(data) > yamldoc.MaxSize:
		t.unreadable(errTooLarge)
	case depth > maxWrapping:
		t.unreadable(fmt.Errorf("has more than %d layers of gzip, MIME and #include", maxWrapping))
	case bytes.HasPrefix(data, gzipMagic):
		if plain, err := t.gunzip(data); err != nil {
			t.unreadable(err)
		} else {
			t.readUserData(plain, depth+1)
		}
	case isMIME(data):
		t.readMIME(data, depth+1)
	default:
		t.readText(data, depth)
	}
}

func (t *translator) readText(data []byte, depth int) {
	text := plainText(data)
	var line func(int) int
	if jinjaHeader.MatchString(text) {
		filled, ok := t.fillIn(text)
		if !ok {
			return
		}
		// To YAML the header is a comment, which keeps the lines in their places.
		data, line = []byte(filled.Text), filled.Line
		if text = filled.Text[len(jinjaHeader.FindString(filled.Text)):]; strings.HasPrefix(strings.TrimSpace(text), "#!") {
			data = []byte(text)
		}
	} else if lateHeader.MatchString(text) {
		t.report.Warnf(t.whole(), "is not filled in as a template; make `## template: jinja` its first line")
	}
	switch mark := strings.ToLower(strings.TrimSpace(formMark.FindString(text))); {
	case mark == "#!":
		t.addScript(plan.PhaseRun, true, data)
	case mark == "#cloud-boothook":
		_, script, _ := strings.Cut(strings.TrimLeft(text, " \t\n"), "\n")
		t.addScript(plan.PhaseBoot, false, []byte(script))
	case mark == "#cloud-config-archive":
		t.readArchive(data, depth+1)
	case mark == "#cloud-config-jsonp":
		t.unreadable(errJSONPatch)
	case mark == "#part-handler":
		t.report.Warnf(t.whole(), "a part handler is ignored, as a node has no Python; use a script")
	case includeStart.MatchString(text):
		t.readIncludes(text, depth+1)
	default:
		roots, err := parse(t.part.layer.File, data)
		if line != nil {
			err = renumber(roots, err, line)
		}
		if t.readDocuments(roots, err, t.readConfig); err != nil {
			t.salvage(data)
		}
	}
}

// plainText undoes what Windows editors do to text.
func plainText(data []byte) string {
	if text, err := yamldoc.Text(data); err == nil {
		data = text
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func (t *translator) readYAML(data []byte, read func(value.Value)) {
	roots, err := parse(t.part.layer.File, data)
	t.readDocuments(roots, err, read)
}

func (t *translator) readDocuments(roots []*yaml.Node, err error, read func(value.Value)) {
	if err != nil {
		t.unreadable(err)
	}
	if len(roots) > maxParts {
		t.unreadable(fmt.Errorf("has more than the limit of %d documents", maxParts))
		return
	}
	for _, root := range roots {
		v := t.report.Root(t.part.layer.File, root)
		if root.Kind != yaml.MappingNode && !v.IsEmpty() {
			t.unreadable(diag.Errorf(v.At, "is not a cloud-config: write `key: value` lines with a space after each colon, or start a script with #!"))
			continue
		}
		read(v)
	}
}

// gunzip unpacks data out of the room that the source has left.
func (t *translator) gunzip(data []byte) ([]byte, error) {
	var plain []byte
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		plain, err = io.ReadAll(io.LimitReader(reader, int64(t.room)+1))
	}
	tooLarge := len(plain) > t.room
	t.room = max(t.room-len(plain), 0)
	switch {
	case tooLarge:
		return nil, errTooLarge
	case err != nil:
		return nil, fmt.Errorf("is not whole gzip data (%w); pack it again", err)
	}
	return plain, nil
}

var kindByName = map[string]plan.Kind{
	"metadata": plan.MetaData, "instancedata": plan.MetaData, "networkconfig": plan.NetworkConfig,
	"vendordata": plan.VendorData, "vendordata2": plan.VendorData, "cmdline": plan.Cmdline,
}

// Identify takes files that a user names, later over earlier, and returns them as a node would have them:
// each with its Kind, and those that come with user data below it. An image's own config goes before the result.
func Identify(files ...plan.Source) []plan.Source {
	sources := slices.Clone(files)
	for i, s := range sources {
		sources[i].Kind = kindOf(s.Name, s.Data)
	}
	rank := map[plan.Kind]int{plan.Cmdline: -4, plan.MetaData: -3, plan.NetworkConfig: -2, plan.VendorData: -1}
	slices.SortStableFunc(sources, func(a, b plan.Source) int { return cmp.Compare(rank[a.Kind], rank[b.Kind]) })
	return sources
}

// kindOf recognises a file that a user names: by cloud-init's names for them, else by its keys.
func kindOf(name string, data []byte) plan.Kind {
	base, _, _ := strings.Cut(path.Base(strings.ReplaceAll(name, `\`, "/")), ".")
	named := plan.Config
	for ending, kind := range kindByName {
		if strings.HasSuffix(yamldoc.Fold(base), ending) {
			named = kind
		}
	}
	// Only small files are parsed twice.
	if named == plan.VendorData || len(data) > 1<<16 {
		return named
	}
	roots, err := yamldoc.Parse(name, data)
	if err != nil || len(roots) == 0 {
		return named
	}
	v := new(value.Report).Root(name, roots[0])
	has := func(key string) bool { return v.Get(key).Node != nil }
	switch {
	case has("k3os") || has("k3s") || has("write_files") || has("ssh_authorized_keys") || has("users"):
		return plan.Config
	case has("instance-id") || has("local-hostname") || has("v1") && has("ds"):
		return plan.MetaData
	case has("ethernets") || has("wifis") || has("version") && v.Get("config").IsList():
		return plan.NetworkConfig
	case named == plan.NetworkConfig && has("hostname"):
		return plan.Config
	}
	return named
}
