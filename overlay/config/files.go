package config

import (
	"bytes"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kiln/k3s"
	"kiln/overlay/config/draft"
	"kiln/overlay/config/getk3s"
	"kiln/overlay/config/k3skeys"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/value"
)

const maxFiles = 10000

func (t *translator) readFiles(v value.Value) {
	for _, item := range v.Items() {
		if len(t.Files) >= maxFiles {
			t.HoldK3s(item.At, "%s is past the limit of %d files", item.Path, maxFiles)
			return
		}
		var f draft.File
		if item.Clean(func() { f = t.readFile(item) }) {
			t.addFile(item, f)
		} else {
			t.loseFile(item, f)
		}
	}
}

var (
	ownerForm     = regexp.MustCompile(`^(\w[\w.-]*)?(:(\w[\w.-]*)?)?$`)
	secretSetting = regexp.MustCompile(`(token|password|secret-key)"?: *\S|(TOKEN|SECRET|ENDPOINT)=|` +
		k3s.TokenFlag + `|://[^/\s]+@`)
	privateKey = []byte("PRIVATE KEY-----")
)

func (t *translator) readFile(v value.Value) draft.File {
	f := draft.File{File: plan.File{At: v.At, Mode: 0o644}, From: t.Part}
	var content, encoding value.Value
	modeGiven := false
	v.Read(value.Keys{
		"path":        value.Into(&f.Path, draft.AbsolutePath),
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
	f.ContentAt = v.At
	if !content.IsNull() {
		var decoded bool
		f.Content, decoded = t.Decode(content, encoding)
		f.Garbled = !decoded
		f.Locate(content, !encoding.IsEmpty() || content.Node.ShortTag() == "!!binary")
	}
	// A config's own files may hold anything, so none is shown unasked.
	f.Secret = true
	ofK3s := t.isOfK3s(f.Path)
	switch {
	case !modeGiven:
		f.Hide(ofK3s || bytes.Contains(f.Content, privateKey))
	case ofK3s && f.Mode&0o004 != 0 && secretSetting.Match(f.Content[:min(len(f.Content), 1<<20)]):
		v.Warnf("holds a secret, so it is written with mode 0600; write `permissions: \"0600\"`")
		f.Hide(true)
	}
	f.DefaultMode = !modeGiven && f.Mode == 0o644
	return f
}

func (t *translator) isOfK3s(name string) bool {
	return plan.Within(name, t.Distribution.ConfigDir) || k3skeys.IsServiceFile(name)
}

// decimalModes are usual modes as JSON and Terraform print them. Read as octal they would make no sense.
var decimalModes = []string{
	"256", "288", "292", "320", "365", "384", "416", "420", "432", "436", "438", "448", "488", "493", "509", "511",
}

func fileMode(v value.Value) fs.FileMode {
	text, base := strings.TrimPrefix(v.Word(), "0o"), 8
	if v.IsScalar() && v.Node.ShortTag() == "!!int" && slices.Contains(decimalModes, v.Word()) {
		base = 10
	}
	bits, err := strconv.ParseUint(text, base, 12)
	if base == 10 && !strings.ContainsAny(text, "89") {
		v.Warnf(`is %s with no leading 0, so it is decimal, as in cloud-init, and gives mode %04o; `+
			`write "%04[2]o" or "0%[1]s"`, text, bits)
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

func (t *translator) addFile(v value.Value, f draft.File) {
	if f.Path == "/etc/ssh/sshd_config" {
		f = t.asSSHDropin(f)
	}
	if t.carryOver(v, f) {
		return
	}
	if t.isOfK3s(f.Path) {
		t.advisor.OnQuotesInFile(f)
	}
	t.advisor.OnScript(f)
	earlier := t.Files[f.Path]
	switch {
	case earlier != nil && f.Append:
		earlier.Content, earlier.Verbatim = append(earlier.Content, f.Content...), false
		return
	case earlier != nil && earlier.From == f.From:
		t.Warnf(f.At, "%s is also written on line %d, and this entry wins; "+
			"keep one, or add `append: true`", f.Path, earlier.At.Line)
	}
	*draft.Entry(&t.Files, f.Path) = f
}

// finishFiles leaves one file for each path. A file under write_files replaces a generated one.
func (t *translator) finishFiles() {
	for _, f := range t.Written() {
		if !k3skeys.IsServiceFile(f.Path) && !t.k3s.Names(f.Path) {
			t.advisor.OnPath(f)
		}
	}
	all := maps.Clone(t.Files)
	for _, f := range t.Generated {
		switch written := all[f.Path]; {
		case written == nil:
			*draft.Entry(&all, f.Path) = *f
		case written.Append:
			written.Content, written.Append = slices.Concat(f.Content, written.Content), f.Append
			written.DefaultMode = false
			written.Hide(f.Secret)
		default:
			t.Warnf(f.At, "this has no effect, as the write_files entry at %s replaces %s; keep one of them", written.At, f.Path)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		dir := path.Dir(name)
		for dir != "/" && all[dir] == nil {
			dir = path.Dir(dir)
		}
		if dir != "/" {
			t.Errorf(all[dir].At, "%s must be a folder, to hold %s; folders are made as needed, so remove this entry", dir, name)
			delete(all, dir)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		t.Plan.Files = append(t.Plan.Files, all[name].File)
		if !t.Writable(name) {
			t.Warnf(all[name].At, "%s is on the read-only root and cannot be written; "+
				"use /usr/local, /opt or /var, or put it under files: in kiln.yaml", name)
		}
	}
}

// loseFile notes an entry of write_files that is left out for a fault.
func (t *translator) loseFile(v value.Value, f draft.File) {
	// With no path at all, it is most often the content of the entry before it.
	given := v.Get("path")
	if given.IsEmpty() || f.Path == "" && given.Mentions(k3sPath) || v.Mentions(getk3s.SetsUpK3s) {
		t.Plan.K3s.Broken = true
	}
	t.lost = append(t.lost, f)
}

var k3sPath = regexp.MustCompile(`k3s|rancher`)

// finishLostFiles holds k3s back if it could have read a file that was left out.
func (t *translator) finishLostFiles() {
	config := t.Plan.K3s.Config
	for _, f := range t.lost {
		if t.Plan.K3s.Broken || f.Path == "" {
			continue
		}
		names := func(text string) bool { return strings.Contains(text, f.Path) }
		// k3s starts as well without a manifest or an image archive, and takes them later.
		own := plan.Within(f.Path, path.Dir(t.Distribution.ConfigDir)) || k3skeys.IsServiceFile(f.Path) ||
			f.Path == k3skeys.EnvironmentFile || f.Path == "/etc/hostname" ||
			plan.Within(f.Path, config.DataDir()) && !plan.Within(f.Path, config.ManifestsDir(), config.ImagesDir())
		run := slices.ContainsFunc(t.Plan.Commands, func(c plan.Command) bool {
			return names(string(c.Script)) || slices.ContainsFunc(c.Argv, names)
		})
		t.Plan.K3s.Broken = own || t.k3s.Names(f.Path) || f.Garbled && run ||
			getk3s.SetsUpK3s.Match(f.Content[:min(len(f.Content), 1<<20)])
	}
}
