package overlay

import (
	"kiln/internal/diag"
	"kiln/internal/manifest"
	"kiln/k3s"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/preview"
)

// Source is one config to translate: a cloud-config, or a file that goes with one.
type Source struct {
	// Name is what diagnostics call it. Meta-data, network-config, vendor-data and a kernel
	// cmdline are recognised by their names, and the first two also by their keys.
	Name string
	Data []byte
	// Err says why there is no Data. It becomes a diagnostic.
	Err error
	// Baked marks the first source as the image's own config, which stays below all others.
	Baked bool
}

// Translation is what a node would do for its config.
type Translation struct {
	Diagnostics diag.List
	// K3s holds secrets; see its Masked method.
	K3s  *k3s.Config
	plan *plan.Plan
}

// Translate reads sources, later over earlier, as a node would that runs image and has the k3s config
// files onDisk. With a nil image no component counts as omitted.
// It runs nothing and reads nothing else.
func Translate(sources []Source, image *manifest.Manifest, onDisk ...k3s.File) *Translation {
	list := make([]plan.Source, len(sources))
	for i, s := range sources {
		list[i] = plan.Source{Name: s.Name, Data: s.Data, Err: s.Err}
	}
	if len(sources) > 0 && sources[0].Baked {
		list = append(list[:1], config.Identify(list[1:]...)...)
	} else {
		list = config.Identify(list...)
	}
	p := config.Translate(list, image, onDisk...)
	return &Translation{Diagnostics: p.Diagnostics, K3s: p.K3s.Config, plan: p}
}

// Schema returns the JSON Schema of a cloud-config.
func Schema() ([]byte, error) { return config.Schema() }

// Disabled returns the components that the config turns off.
func (t *Translation) Disabled() []string { return t.K3s.Disabled }

// CheckLogin adds a warning, at the source named file, if the sources are all that a node has and let nobody log in.
func (t *Translation) CheckLogin(file string) {
	t.plan.Diagnostics = append(t.plan.Diagnostics, t.plan.CheckLogin(diag.Pos{File: file})...)
	t.Diagnostics = t.plan.Diagnostics
}

// Hostname returns the node's name, or "" if no source gives one.
func (t *Translation) Hostname() string { return t.plan.Hostname }

// Text describes the translation for people. It shows no file's content, and other secrets only if asked.
func (t *Translation) Text(showSecrets bool) string { return preview.Of(t.plan, showSecrets).Text() }

// Summary returns the translation as a value for encoding/json.
func (t *Translation) Summary(showSecrets bool) any { return preview.Of(t.plan, showSecrets) }

// WriteFiles writes the files of the translation, secrets included, under dir as they are on a node.
func (t *Translation) WriteFiles(dir string) error { return preview.Write(t.plan, dir) }

// Secret is config.Secret.
type Secret = config.Secret

// Secrets is config.Secrets.
func Secrets(s Source) []Secret { return config.Secrets(plan.Source{Name: s.Name, Data: s.Data}) }
