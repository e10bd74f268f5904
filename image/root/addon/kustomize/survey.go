package kustomize

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/konfig"

	"kiln/internal/diag"
	"kiln/internal/yamldoc"
)

// The keys of a kustomization, and of a built-in plugin's config, whose values kustomize loads.
var (
	// resourceKeys name manifests, or folders with a kustomization.
	resourceKeys = []string{"resources", "bases", "components"}
	// pluginKeys name the configs of plugins, or hold them.
	pluginKeys = []string{"generators", "transformers", "validators"}
	yamlKeys   = []string{"crds", "configurations", "patchesStrategicMerge", "path", "paths", "targetFilePath"}
	envKeys    = []string{"envs", "env"}
	helmKeys   = []string{"helmCharts", "helmChartInflationGenerator"}
	// freeKeys hold mappings whose keys are the user's own.
	freeKeys = []string{"metadata", "commonLabels", "commonAnnotations", "labels", "annotations"}
)

// What kustomize would download, and what it would have git clone. It has no option to turn either off.
var (
	webAddress = regexp.MustCompile(`(?i)^https?:`)
	gitAddress = regexp.MustCompile(`(?i)^(git::|[a-z]+://|github\.com[/:]|[a-z][-a-z0-9]*@.*[/:])`)
)

// survey follows a kustomization ahead of kustomize, to refuse what is not local and to apply kiln's limits on YAML.
type survey struct {
	folders map[string]bool
	// texts holds each file of YAML or of variables, as UTF-8, under its path without links.
	texts   map[string][]byte
	secrets secrets
}

func (s *survey) folder(at diag.Pos, dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return diag.At(at, err)
	}
	if s.folders[dir] {
		return nil
	}
	s.folders[dir] = true
	found := false
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if file := filepath.Join(dir, name); exists(file) {
			found = true
			roots, err := s.parse(at, file)
			if err != nil {
				return err
			}
			if err := (config{survey: s, dir: dir, file: file}).walkAll("", roots); err != nil {
				return err
			}
		}
	}
	if !found {
		return diag.Errorf(at, "%s is not a folder with a kustomization.yaml; add one, "+
			"or list plain files under the addon's manifests", dir)
	}
	return nil
}

func (s *survey) read(at diag.Pos, file string) ([]byte, error) {
	file, err := filepath.EvalSymlinks(file)
	if err != nil {
		return nil, diag.At(at, err)
	}
	data, err := readFile(file)
	if err != nil {
		return nil, diag.At(at, err)
	}
	text, err := yamldoc.Text(data)
	if err != nil || bytes.ContainsRune(text, utf8.RuneError) {
		return nil, diag.Errorf(diag.Pos{File: file}, "holds a character that is not UTF-8; save the file as UTF-8")
	}
	s.texts[file] = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return s.texts[file], nil
}

func (s *survey) parse(at diag.Pos, file string) ([]*yaml.Node, error) {
	text, err := s.read(at, file)
	if err != nil {
		return nil, err
	}
	roots, err := yamldoc.Parse(file, text)
	s.secrets.note(roots)
	return roots, err
}

// config is a kustomization or a plugin's config. Its paths start from dir.
type config struct {
	*survey
	dir, file string
	// line, if set, is where file holds this config as text.
	line     int
	isPlugin bool
}

func (c config) at(n *yaml.Node) diag.Pos {
	return diag.Pos{File: c.file, Line: cmp.Or(c.line, n.Line)}
}

func (c config) walkAll(key string, nodes []*yaml.Node) error {
	for _, n := range nodes {
		if err := c.walk(key, n); err != nil {
			return err
		}
	}
	return nil
}

// walk visits each value with the nearest key above it.
func (c config) walk(key string, n *yaml.Node) error {
	switch {
	case yamldoc.IsNull(n), among(freeKeys, key), c.isPlugin && among(pluginKeys, key):
		return nil
	case n.Kind == yaml.SequenceNode:
		return c.walkAll(key, n.Content)
	case among(helmKeys, key), key == "kind" && n.Value == "HelmChartInflationGenerator":
		return diag.Errorf(c.at(n), "kustomize would run the helm program for this; list the chart under an addon's chart")
	case n.Kind == yaml.ScalarNode:
		return c.value(key, text(n), c.at(n))
	}
	for _, f := range yamldoc.Fields(n) {
		if err := c.walk(text(f.Key), f.Value); err != nil {
			return err
		}
	}
	return nil
}

func (c config) value(key, value string, at diag.Pos) error {
	switch {
	case strings.EqualFold(key, "literals") && strings.Index(value, "=") < 1:
		return diag.Errorf(at, "a literal must be written as KEY=value")
	case strings.EqualFold(key, "files"):
		value = value[strings.Index(value, "=")+1:]
	case !among(slices.Concat(resourceKeys, pluginKeys, yamlKeys, envKeys), key):
		return nil
	}
	mayBeFolder := among(resourceKeys, key) || among(pluginKeys, key)
	if webAddress.MatchString(value) || mayBeFolder && gitAddress.MatchString(value) {
		return diag.Errorf(at, "this is a remote address, which a build cannot pin; "+
			"keep a copy beside the kustomization, as `kustomize localize` does")
	}
	path := filepath.Clean(value)
	if !filepath.IsAbs(path) {
		path = filepath.Join(c.dir, path)
	}
	info, err := os.Stat(path)
	switch {
	case among(pluginKeys, key) && err != nil:
		return c.inlinePlugins(value, at)
	case among(resourceKeys, key) && err != nil:
		return diag.Errorf(at, "cannot find %s; paths are relative to this file", value)
	case err != nil, strings.EqualFold(key, "files"):
		return nil // data, a patch written in place, the path of a field, or a fault for kustomize to report
	case info.IsDir() && among(resourceKeys, key):
		return c.folder(at, path)
	case info.IsDir() && among(pluginKeys, key):
		// Its patches could write an address into a config after this check.
		return diag.Errorf(at, "%s is a folder; under %s, list its files", value, key)
	case info.IsDir():
		return nil
	case among(envKeys, key):
		_, err := c.read(at, path)
		return err
	}
	roots, err := c.parse(at, path)
	if err != nil || !among(pluginKeys, key) {
		return err
	}
	return config{survey: c.survey, dir: c.dir, file: path}.plugins(roots)
}

func (c config) inlinePlugins(value string, at diag.Pos) error {
	roots, err := yamldoc.Parse(c.file, []byte(value))
	if err != nil || len(roots) == 0 || roots[0].Kind != yaml.MappingNode {
		return diag.Errorf(at, "this is neither a file nor the config of a plugin; paths are relative to this file")
	}
	c.secrets.note(roots)
	c.line = at.Line
	return c.plugins(roots)
}

func (c config) plugins(roots []*yaml.Node) error {
	for _, root := range roots {
		if field(root, "apiVersion") != konfig.BuiltinPluginApiVersion {
			return diag.Errorf(c.at(root), "a build runs no plugin but those with apiVersion: builtin; "+
				"run `kustomize build` yourself, and list its output under the addon's manifests")
		}
	}
	c.isPlugin = true
	return c.walkAll("", roots)
}

// among compares as kustomize does, which takes keys in any letter case.
func among(keys []string, key string) bool {
	return slices.ContainsFunc(keys, func(k string) bool { return strings.EqualFold(k, key) })
}

// text returns a scalar's text, decoded if it is !!binary, and nothing for other nodes.
func text(n *yaml.Node) (s string) {
	if n.Kind != yaml.ScalarNode || n.Decode(&s) != nil {
		return ""
	}
	return s
}

func field(n *yaml.Node, key string) (value string) {
	for _, f := range yamldoc.Fields(n) {
		if f.Key.Value == key {
			value = text(f.Value)
		}
	}
	return value
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
