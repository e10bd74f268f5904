package k3s

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/k3s/flags"
	"kiln/k3s/loader"
)

// locate returns the place to name for a line of the file, or for all of it if line is 0.
func (f File) locate(line int) diag.Pos {
	switch {
	case f.At.File == "":
		return diag.Pos{File: f.Path, Line: line}
	case f.Verbatim && line > 0:
		return diag.Pos{File: f.At.File, Line: f.At.Line + line - 1}
	}
	return f.At
}

func (f File) entries(found *diag.List) []loader.Entry {
	if _, err := url.Parse("/" + path.Base(f.Path)); err != nil {
		found.Errorf(f.locate(0), "k3s reads a file's name as a URL, and exits on this one; rename it without %% or control characters")
	}
	return f.traceBack(loader.Parse(f.Path, f.Data, f.locate, found))
}

// ReadFiles reads config.yaml, its drop-ins and registries.yaml from dir, and gives them the paths
// that they have on a node.
func ReadFiles(dir string) ([]File, error) {
	base := filepath.Join(dir, "config.yaml")
	files, _, err := readWithDropins(base)
	if err != nil {
		return nil, err
	}
	for i := range files {
		files[i].Path = ConfigFile + strings.TrimPrefix(files[i].Path, filepath.ToSlash(base))
	}
	registries, err := readIfPresent(filepath.Join(dir, path.Base(RegistriesFile)))
	for _, f := range registries {
		files = append(files, File{Path: RegistriesFile, Data: f.Data})
	}
	return files, err
}

// readIfPresent returns the file of that name, or none.
func readIfPresent(name string) ([]File, error) {
	if info, err := os.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil && !info.Mode().IsRegular() {
		return nil, diag.Errorf(diag.Pos{File: name}, "is not a file, so k3s cannot read it; remove it")
	}
	data, err := yamldoc.ReadFile(name)
	if err != nil {
		return nil, err
	}
	return []File{{Path: filepath.ToSlash(name), Data: data}}, nil
}

// readWithDropins returns the files that k3s reads, in its order, and the drop-ins that it passes over.
func readWithDropins(base string) (files []File, unread []string, err error) {
	var names []string
	if _, err := os.Stat(base); !errors.Is(err, fs.ErrNotExist) {
		names = append(names, base)
	}
	dropins, err := os.ReadDir(base + ".d")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	for _, d := range dropins {
		if name := filepath.Join(base+".d", d.Name()); !d.IsDir() && loader.IsDropin(name) {
			names = append(names, name)
		} else {
			unread = append(unread, name)
		}
	}
	for _, name := range names {
		read, err := readIfPresent(name)
		if err != nil {
			return nil, nil, err
		} else if len(read) == 0 {
			return nil, nil, diag.Errorf(diag.Pos{File: name}, "is a link that leads nowhere, which makes k3s drop all its config files or exit; remove it")
		}
		files = append(files, read...)
	}
	return files, unread, nil
}

// Load works out the settings of any k3s or RKE2 host from its files alone. The name is that of its
// config folder, its config file or its drop-in folder. An empty role is taken for a server.
func Load(name string, role Role) (*Config, error) {
	base := filepath.Clean(name)
	if info, err := os.Stat(base); err != nil {
		return nil, err
	} else if info.IsDir() && loader.IsDropin(strings.TrimSuffix(base, ".d")) {
		base = strings.TrimSuffix(base, ".d")
	} else if info.IsDir() {
		base = filepath.Join(base, "config.yaml")
	}
	files, unread, err := readWithDropins(base)
	if err != nil {
		return nil, err
	}
	registries := filepath.Join(filepath.Dir(base), path.Base(RegistriesFile))
	if _, err := os.Stat(registries); err != nil && len(files)+len(unread) == 0 {
		return nil, fmt.Errorf("%s holds no config.yaml and no config.yaml.d; name a folder such as %s", name, ConfigDir)
	}
	c := &Config{Role: role, Dropins: map[string]string{}}
	if role == "" {
		c.Role = Server
	}
	c.Args = []string{string(c.Role)}
	for _, file := range unread {
		c.Diagnostics.Warnf(diag.Pos{File: file}, "is not read: only files that end in .yaml or .yml are drop-ins")
	}
	var entries []loader.Entry
	var paths []string
	for _, f := range files {
		entries, paths = append(entries, f.entries(&c.Diagnostics)...), append(paths, f.Path)
	}
	m := &model{product: productOf(base, entries), role: c.Role, found: &c.Diagnostics}
	m.load(entries, nil)
	c.Settings, c.Winner = m.settings, winner(filepath.ToSlash(base)+".d", paths)
	c.Disabled = c.disabled()
	m.checkForeign(c, base)
	m.checkOtherFiles(c, filepath.Dir(base))
	if role == "" {
		m.warnIfAgent(c)
	}
	c.Diagnostics = distinct(c.Diagnostics)
	return c, nil
}

// checkForeign checks a host whose version, command line and environment are not known. Any of those
// could mend a fault, so each is only a warning, except the one that destroys data.
func (m *model) checkForeign(c *Config, base string) {
	first := len(c.Diagnostics)
	m.check(c, diag.Pos{File: base}, 0)
	m.warnUnknownComponents(disableNames(nil))
	for i := first; i < len(c.Diagnostics); i++ {
		if c.Diagnostics[i].Message != emptyDisable {
			c.Diagnostics[i].Severity = diag.Warning
		}
	}
}

// checkOtherFiles checks the registries.yaml in a host's config folder. Where that folder lies in
// its place in a root, it also follows the settings to the host's manifests.
func (m *model) checkOtherFiles(c *Config, dir string) {
	abs, _ := filepath.Abs(dir)
	root, inRoot := strings.CutSuffix(filepath.ToSlash(abs), "/etc/rancher/"+string(m.product))
	inside := func(setting, fallback string) string {
		if given := c.Settings[setting].Values; len(given) > 0 && given[0] != "" && inRoot {
			return filepath.Join(root, "/", given[0])
		}
		return fallback
	}
	name := inside("private-registry", filepath.Join(dir, path.Base(RegistriesFile)))
	registries, err := readIfPresent(name)
	if err != nil {
		m.found.Warnf(diag.Pos{File: name}, "is not checked: %v", err)
	}
	for _, f := range registries {
		*m.found = append(*m.found, CheckRegistries(f)...)
	}
	if inRoot && m.role == Server {
		dataDir := inside("data-dir", filepath.Join(root, "/var/lib/rancher", string(m.product)))
		readManifests(manifestsDir(dataDir)).check(c, c.Values("disable"), map[string]string{}, true, m.found)
	}
}

// productOf tells RKE2 from k3s by the folder's name or else by the keys.
func productOf(base string, entries []loader.Entry) flags.Product {
	if abs, err := filepath.Abs(base); err == nil {
		if p := flags.Product(filepath.Base(filepath.Dir(abs))); p == flags.K3s || p == flags.RKE2 {
			return p
		}
	}
	product := flags.K3s
	for _, e := range entries {
		flag, known := flags.Lookup(e.Key)
		if known && !flag.RKE2 {
			return flags.K3s
		}
		if known && !flag.K3s || slices.ContainsFunc(e.Items, func(item loader.Item) bool {
			return e.Key == "disable" && strings.HasPrefix(item.Text, "rke2-") || e.Key == "server" && strings.HasSuffix(item.Text, ":9345")
		}) {
			product = flags.RKE2
		}
	}
	return product
}

// warnIfAgent speaks up where the guess that a host is a server could hide a fatal fault.
func (m *model) warnIfAgent(c *Config) {
	if m.product != flags.K3s || c.Value("server") == "" || c.Bool("cluster-init") {
		return
	}
	if i := slices.IndexFunc(m.live, func(u flags.Use) bool { return !u.Flag.Agent }); i >= 0 {
		m.found.Warnf(m.live[i].At, "%s is for servers only, and an agent would exit on it; the files do not give the role, so say it with --role", m.live[i].Flag.Name)
	}
}

// winner returns the path of a new drop-in that sorts after those among paths.
func winner(dropinDir string, paths []string) string {
	var names []string
	for _, p := range paths {
		if path.Dir(p) == dropinDir {
			names = append(names, path.Base(p))
		}
	}
	return dropinDir + "/" + loader.NameAfter(names)
}

// IsConfigFile tells a k3s or RKE2 config file from a cloud-config, by whether most keys are flags.
func IsConfigFile(data []byte) bool {
	roots, err := yamldoc.Parse("", data)
	if err != nil || len(roots) == 0 {
		return false
	}
	lead := 0
	for _, field := range yamldoc.Fields(roots[0]) {
		if slices.Contains([]string{"k3s", "k3os", "writefiles"}, yamldoc.Fold(field.Key.Value)) {
			return false
		}
		if _, ok := flags.Lookup(strings.TrimSuffix(field.Key.Value, "+")); ok {
			lead++
		} else {
			lead--
		}
	}
	return lead >= 0 && len(yamldoc.Fields(roots[0])) > 0
}

// IsFlag reports whether name is the long name of a k3s flag, present or retired.
func IsFlag(name string) bool {
	_, ok := flags.Accepted(flags.Respell(name))
	return ok && len(name) > 1
}
