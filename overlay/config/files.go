package config

import (
	"bytes"
	"encoding/base64"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/k3s"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

const maxFiles = 10000

// files holds write_files by path, and what is generated from other keys.
type files struct {
	byPath    map[string]*file
	generated []*file
	// lost are the entries that were left out for a fault.
	lost []file
}

type file struct {
	plan.File
	from      *part
	contentAt diag.Pos
	// verbatim says that the content's lines are the config's, from contentAt on.
	verbatim bool
	// garbled says that the content could not be decoded.
	garbled bool
}

func (f file) place(line int) diag.Pos {
	at := f.contentAt
	if f.verbatim && line > 0 {
		at.Line += line - 1
	}
	return at
}

// locate notes where content comes from.
func (f *file) locate(content value.Value, encoded bool) {
	f.contentAt = content.At
	if f.verbatim = !encoded && content.IsScalar() && content.Node.Style&yaml.LiteralStyle != 0; f.verbatim {
		f.contentAt.Line = content.Node.Line + 1
	}
}

// hide keeps a file that holds a secret from all but its owner.
func (f *file) hide(secret bool) {
	if secret {
		f.Secret, f.Mode = true, 0o600
	}
}

func (all *files) written() []file {
	var list []file
	for _, name := range slices.Sorted(maps.Keys(all.byPath)) {
		list = append(list, *all.byPath[name])
	}
	return list
}

func (t *translator) generate(path string, content []byte, at diag.Pos) *file {
	f := &file{File: plan.File{Path: path, Content: content, Mode: 0o644, At: at}}
	t.files.generated = append(t.files.generated, f)
	return f
}

func (t *translator) readFiles(v value.Value) {
	for _, item := range v.Items() {
		if len(t.files.byPath) >= maxFiles {
			t.holdK3s(item.At, "%s is past the limit of %d files", item.Path, maxFiles)
			return
		}
		var f file
		if item.Clean(func() { f = t.readFile(item) }) {
			t.addFile(item, f)
		} else {
			t.loseFile(item, f)
		}
	}
}

var (
	ownerForm     = regexp.MustCompile(`^(\w[\w.-]*)?(:(\w[\w.-]*)?)?$`)
	secretSetting = regexp.MustCompile(`(token|password|secret-key)"?: *\S|(TOKEN|SECRET|ENDPOINT)=|--token|://[^/\s]+@`)
	privateKey    = []byte("PRIVATE KEY-----")
)

func (t *translator) readFile(v value.Value) file {
	f := file{File: plan.File{At: v.At, Mode: 0o644}, from: t.part}
	var content, encoding value.Value
	modeGiven := false
	v.Read(value.Keys{
		"path":        value.Into(&f.Path, absolutePath),
		"content":     func(v value.Value) { content = v },
		"encoding":    func(v value.Value) { encoding = v },
		"owner":       value.Into(&f.Owner, func(v value.Value) string { return v.Match(ownerForm, "user or user:group") }),
		"permissions": func(v value.Value) { value.Into(&f.Mode, fileMode)(v); modeGiven = !v.IsEmpty() },
		"append":      value.Into(&f.Append, value.Value.Bool),
		// Users always exist before their files are written.
		"defer": value.Skip,
		"source": func(v value.Value) {
			v.Errorf("is not fetched; give the content here, or put the file under files: in kiln.yaml")
		},
	})
	if v.IsMap() && v.Get("path").IsEmpty() {
		v.Errorf("needs a path; start each file with one dash, and line its other keys up under the first")
	}
	f.contentAt = v.At
	if !content.IsNull() {
		var decoded bool
		f.Content, decoded = t.decode(content, encoding)
		f.garbled = !decoded
		f.locate(content, !encoding.IsEmpty() || content.Node.ShortTag() == "!!binary")
	}
	// A config's own files may hold anything, so none is shown unasked.
	f.Secret = true
	ofK3s := plan.Within(f.Path, k3s.ConfigDir) || isServiceFile(f.Path)
	switch {
	case !modeGiven:
		f.hide(ofK3s || bytes.Contains(f.Content, privateKey))
	case ofK3s && f.Mode&0o004 != 0 && secretSetting.Match(f.Content[:min(len(f.Content), 1<<20)]):
		v.Warnf("holds a secret, so it is written with mode 0600; write `permissions: \"0600\"`")
		f.hide(true)
	}
	f.DefaultMode = !modeGiven && f.Mode == 0o644
	return f
}

// absolutePath takes a relative path from the root, which is where k3OS ran.
func absolutePath(v value.Value) string {
	name := v.Word()
	switch {
	case name == "":
	case !unitfile.IsLine(name) || len(name) > 4095:
		v.Errorf("holds a control character, ends in a backslash or is too long for a path")
	case slices.Contains(strings.Split(name, "/"), ".."):
		v.Errorf("holds \"..\"; write the whole path from /")
	case strings.HasPrefix(name, "~"):
		v.Errorf("starts with ~, which only a shell knows; write the whole path, such as /home/%s/…", loginUser)
	case path.Clean("/"+name) == "/":
		v.Errorf("cannot be the root itself")
	default:
		return path.Clean("/" + name)
	}
	return ""
}

// decimalModes are usual modes as JSON and Terraform print them. Read as octal they would make no sense.
var decimalModes = []string{"256", "288", "292", "320", "365", "384", "416", "420", "432", "436", "438", "448", "488", "493", "509", "511"}

func fileMode(v value.Value) fs.FileMode {
	text, base := strings.TrimPrefix(v.Word(), "0o"), 8
	if v.IsScalar() && v.Node.ShortTag() == "!!int" && slices.Contains(decimalModes, v.Word()) {
		base = 10
	}
	bits, err := strconv.ParseUint(text, base, 12)
	if base == 10 && !strings.ContainsAny(text, "89") {
		v.Warnf(`is %s with no leading 0, so it is decimal, as in cloud-init, and gives mode %04o; write "%04[2]o" or "0%[1]s"`,
			text, bits)
	}
	if err != nil && text != "" {
		v.Errorf("must be an octal mode such as \"0644\", not %.20q", text)
	}
	mode := fs.FileMode(bits) & fs.ModePerm
	for bit, flag := range map[uint64]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky} {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return mode
}

// decode returns content as its encoding has it.
func (t *translator) decode(content, encoding value.Value) (data []byte, ok bool) {
	ok = content.Clean(func() {
		name := encoding.OneOf("b64", "base64", "gz", "gzip", "gz+b64", "gz+base64", "gzip+b64", "gzip+base64", "text/plain")
		data = []byte(content.Text())
		if content.Node.ShortTag() == "!!binary" || strings.HasSuffix(name, "64") {
			text := strings.TrimRight(strings.Join(strings.Fields(string(data)), ""), "=")
			var err error
			if data, err = base64.RawStdEncoding.DecodeString(text); err != nil {
				content.Errorf("is not base64; encode it, or remove the encoding")
				return
			}
		}
		if strings.HasPrefix(name, "gz") {
			var err error
			if data, err = t.gunzip(data); err != nil {
				content.Errorf("%v", err)
			}
		}
	})
	return data, ok
}

// embedded parses the YAML that a value holds as text.
func (t *translator) embedded(v value.Value, data []byte) []value.Value {
	f := file{File: plan.File{Content: data, Path: v.Path}}
	f.locate(v, v.Node.Value != string(data))
	return t.documents(v, f)
}

func (t *translator) documents(v value.Value, f file) []value.Value {
	roots, err := parse(f.Path, f.Content)
	if err != nil {
		var faults diag.List
		faults.Add(f.contentAt, err)
		t.report.Errorf(f.place(faults[0].Line), "%s %s", f.Path, faults[0].Message)
	}
	var documents []value.Value
	for _, root := range roots {
		documents = append(documents, v.Embed(root, f.place))
	}
	return documents
}

func (t *translator) addFile(v value.Value, f file) {
	if f.Path == "/etc/ssh/sshd_config" {
		f = t.asSSHDropin(f)
	}
	if t.carryOver(v, f) {
		return
	}
	t.adviseOnFile(f)
	earlier := t.files.byPath[f.Path]
	switch {
	case earlier != nil && f.Append:
		earlier.Content, earlier.verbatim = append(earlier.Content, f.Content...), false
		return
	case earlier != nil && earlier.from == f.from:
		t.report.Warnf(f.At, "%s is also written on line %d, and this entry wins; keep one, or add `append: true`", f.Path, earlier.At.Line)
	}
	*entry(&t.files.byPath, f.Path) = f
}

// finishFiles leaves one file for each path. A file under write_files replaces a generated one.
func (t *translator) finishFiles() {
	all := maps.Clone(t.files.byPath)
	for _, f := range t.files.generated {
		switch written := all[f.Path]; {
		case written == nil:
			*entry(&all, f.Path) = *f
		case written.Append:
			written.Content, written.Append = slices.Concat(f.Content, written.Content), f.Append
			written.DefaultMode = false
			written.hide(f.Secret)
		default:
			t.report.Warnf(f.At, "this has no effect, as the write_files entry at %s replaces %s; keep one of them", written.At, f.Path)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		dir := path.Dir(name)
		for dir != "/" && all[dir] == nil {
			dir = path.Dir(dir)
		}
		if dir != "/" {
			t.report.Errorf(all[dir].At, "%s must be a folder, to hold %s; folders are made as needed, so remove this entry", dir, name)
			delete(all, dir)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		t.plan.Files = append(t.plan.Files, all[name].File)
		t.checkWritable(name, all[name].At)
	}
}
