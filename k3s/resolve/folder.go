package resolve

import (
	"cmp"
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
	"kiln/k3s"
	"kiln/k3s/check"
	"kiln/k3s/flags"
	"kiln/k3s/loader"
)

const registriesName = "registries.yaml"

func entriesOf(f k3s.File, found *diag.List) []loader.Entry {
	if _, err := url.Parse("/" + path.Base(f.Path)); err != nil {
		found.Errorf(f.Locate(0), "k3s reads a file's name as a URL, and exits on this one; "+
			"rename it without %% or control characters")
	}
	return traceBack(f, loader.Parse(f.Path, f.Data, f.Locate, found))
}

// ReadFiles reads config.yaml, its drop-ins and registries.yaml from dir, and gives them the paths
// that they have on a node.
func ReadFiles(d *k3s.Distribution, dir string) ([]k3s.File, error) {
	base := filepath.Join(dir, "config.yaml")
	files, _, err := readWithDropins(base)
	if err != nil {
		return nil, err
	}
	for i := range files {
		files[i].Path = d.ConfigFile() + strings.TrimPrefix(files[i].Path, filepath.ToSlash(base))
	}
	registries, err := readIfPresent(filepath.Join(dir, registriesName))
	for _, f := range registries {
		files = append(files, k3s.File{Path: d.RegistriesFile(), Data: f.Data})
	}
	return files, err
}

// readIfPresent returns the file of that name, or none.
func readIfPresent(name string) ([]k3s.File, error) {
	if info, err := os.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil && !info.Mode().IsRegular() {
		return nil, diag.Errorf(diag.Pos{File: name}, "is not a file, so k3s cannot read it; remove it")
	}
	data, err := yamldoc.ReadFile(name)
	if err != nil {
		return nil, err
	}
	return []k3s.File{{Path: filepath.ToSlash(name), Data: data}}, nil
}

// readWithDropins returns the files that k3s reads, in its order, and the drop-ins that it passes over.
func readWithDropins(base string) (files []k3s.File, unread []string, err error) {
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
			return nil, nil, diag.Errorf(diag.Pos{File: name}, "is a link that leads nowhere, "+
				"which makes k3s drop all its config files or exit; remove it")
		}
		files = append(files, read...)
	}
	return files, unread, nil
}

// Load works out the settings of any k3s or RKE2 host from its files alone. The name is that of its
// config folder, its config file or its drop-in folder. An empty role is taken for a server.
func Load(name string, role k3s.Role) (*k3s.Config, error) {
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
	registries := filepath.Join(filepath.Dir(base), registriesName)
	if _, err := os.Stat(registries); err != nil && len(files)+len(unread) == 0 {
		return nil, fmt.Errorf("%s holds no config.yaml and no config.yaml.d; name a folder such as %s",
			name, k3s.K3s.ConfigDir)
	}
	c := &k3s.Config{Role: cmp.Or(role, k3s.Server)}
	c.Args = []string{string(c.Role)}
	for _, file := range unread {
		c.Diagnostics.Warnf(diag.Pos{File: file}, "is not read: only files that end in .yaml or .yml are drop-ins")
	}
	var entries []loader.Entry
	var paths []string
	for _, f := range files {
		entries, paths = append(entries, entriesOf(f, &c.Diagnostics)...), append(paths, f.Path)
	}
	c.Product = productOf(base, entries)
	m := &model{product: c.Product, role: c.Role, found: &c.Diagnostics}
	m.load(entries, nil)
	c.Settings, c.Winner = m.settings, winner(filepath.ToSlash(base)+".d", paths)
	c.Disabled = c.FindDisabled()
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
func (m *model) checkForeign(c *k3s.Config, base string) {
	check.Disable(m.live, m.found)
	for _, d := range check.Settings(c, m.live, diag.Pos{File: base}, 0) {
		m.found.Warnf(d.Pos, "%s", d.Message)
	}
	m.warnUnknownComponents(disableNames(c.Distribution(), nil))
}

// checkOtherFiles checks the registries.yaml in a host's config folder. Where that folder lies in
// its place in a root, it also follows the settings to the host's manifests.
func (m *model) checkOtherFiles(c *k3s.Config, dir string) {
	abs, _ := filepath.Abs(dir)
	root, inRoot := strings.CutSuffix(filepath.ToSlash(abs), c.Distribution().ConfigDir)
	inside := func(setting, fallback string) string {
		if given := c.Settings[setting].Values; len(given) > 0 && given[0] != "" && inRoot {
			return filepath.Join(root, "/", given[0])
		}
		return fallback
	}
	name := inside("private-registry", filepath.Join(dir, registriesName))
	registries, err := readIfPresent(name)
	if err != nil {
		m.found.Warnf(diag.Pos{File: name}, "is not checked: %v", err)
	}
	for _, f := range registries {
		*m.found = append(*m.found, check.Registries(f)...)
	}
	if inRoot && m.role == k3s.Server {
		dataDir := inside("data-dir", filepath.Join(root, c.Distribution().DataDir))
		manifests := check.ReadManifests(filepath.Join(dataDir, "server/manifests"))
		manifests.Check(c, c.Values("disable"), map[string]string{}, true, m.found)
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
			return e.Key == "disable" && strings.HasPrefix(item.Text, "rke2-") ||
				e.Key == "server" && strings.HasSuffix(item.Text, fmt.Sprint(":", k3s.RKE2.JoinPort))
		}) {
			product = flags.RKE2
		}
	}
	return product
}

// warnIfAgent speaks up where the guess that a host is a server could hide a fatal fault.
func (m *model) warnIfAgent(c *k3s.Config) {
	if m.product != flags.K3s || !c.Joins() || c.Bool("cluster-init") {
		return
	}
	if i := slices.IndexFunc(m.live, func(u flags.Use) bool { return !u.Flag.Agent }); i >= 0 {
		m.found.Warnf(m.live[i].At, "%s is for servers only, and an agent would exit on it; "+
			"the files do not give the role, so say it with --role", m.live[i].Flag.Name)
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
