package k3s

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"kiln/internal/diag"
	"kiln/internal/manifest"
	"kiln/k3s/flags"
	"kiln/k3s/loader"
)

// resolver holds the state of one Resolve.
type resolver struct {
	image  *manifest.Manifest
	files  map[string]File
	found  *diag.List
	role   Role
	roleAt diag.Pos
	env    map[string]Pair
	// wishes are in rising priority.
	wishes []wish
	// entries holds the keys of every file that k3s will read, by the file's path.
	entries map[string][]loader.Entry
}

// Resolve works out how k3s runs. It has no side effect.
func Resolve(in Input) *Config {
	c := &Config{Dropins: map[string]string{}, HandWritten: map[string][]byte{}}
	r := &resolver{
		image: in.Image, found: &c.Diagnostics,
		files: map[string]File{}, env: map[string]Pair{}, entries: map[string][]loader.Entry{},
	}
	for _, f := range in.Files {
		f.Path = path.Clean("/" + f.Path)
		r.files[f.Path] = f
	}
	for i, layer := range in.Layers {
		r.readLayer(i+1, layer)
	}
	r.readHandWritten(c.HandWritten)
	r.inferRole()
	r.dropForRole()
	r.dropMeantEtcd()
	r.dropFallbacks()
	r.dropOmitted()
	r.dropSuperseded()
	r.addImageDefaults()
	r.writeDropins(in.Layers, c.Dropins)

	commandLine := r.imageArgs()
	c.Role, c.Args = r.role, []string{string(r.role)}
	for _, u := range commandLine {
		c.Args = append(c.Args, argument(u))
	}
	c.Env = slices.SortedFunc(maps.Values(r.env), comparePairs)

	m := r.load(commandLine)
	c.Settings, c.Unknown = m.settings, m.unknown
	c.Winner = winner(DropinDir, slices.Collect(maps.Keys(r.entries)))
	for _, w := range slices.Backward(r.wishes) {
		if w.dropped != "" && w.dropped != repeated {
			c.Settings.addOverridden(w)
		}
	}
	c.Disabled = c.disabled()
	m.check(c, r.roleAt, minorOf(r.image))
	r.checkForNode(c, m)
	c.Diagnostics = distinct(c.Diagnostics)
	return c
}

func (r *resolver) load(commandLine []flags.Use) *model {
	m := &model{product: flags.K3s, role: r.role, found: r.found, passed: map[string]flags.Flag{}}
	for _, w := range r.wishes {
		if !w.Flag.K3s {
			m.passed[w.Flag.Name] = w.Flag
		}
	}
	var entries []loader.Entry
	// config.yaml sorts before config.yaml.d/, so this is k3s's order.
	for _, name := range slices.Sorted(maps.Keys(r.entries)) {
		entries = append(entries, r.entries[name]...)
	}
	m.load(entries, commandLine)
	return m
}

func (r *resolver) readHandWritten(copies map[string][]byte) {
	for _, name := range slices.Sorted(maps.Keys(r.files)) {
		f := r.files[name]
		dir, base := path.Split(name)
		switch {
		case name != ConfigFile && dir != DropinDir+"/":
			if dir == ConfigDir+"/" && strings.EqualFold(strings.Replace(base, ".yml", ".yaml", 1), "config.yaml") {
				r.found.Warnf(f.locate(0), "k3s does not read %s; name it config.yaml", base)
			}
		case strings.HasPrefix(base, DropinPrefix):
			if f.At.File != "" {
				r.found.Errorf(f.At, "kiln owns the names %s* in %s and would remove this file; give it another name", DropinPrefix, DropinDir)
			}
		case !loader.IsDropin(base):
			r.found.Warnf(f.locate(0), "k3s does not read %s; end its name in .yaml", base)
		default:
			r.entries[name], copies[strings.TrimPrefix(name, ConfigDir+"/")] = f.entries(r.found), f.Data
		}
	}
}

// handWritten returns the last entry of the users' own files that gives a flag a value.
func (r *resolver) handWritten(name string) (last loader.Entry, ok bool) {
	for _, file := range slices.Sorted(maps.Keys(r.entries)) {
		for _, e := range r.entries[file] {
			if flag, _ := flags.Lookup(e.Key); flag.Name == name && len(e.Items) > 0 && e.Items[0].Text != "" {
				last, ok = e, true
			}
		}
	}
	return last, ok
}

// inferRole makes a node that is given a server an agent. Only where k3OS made it a further server,
// which is for --server and for k3s's own files, does it stay one.
func (r *resolver) inferRole() {
	if r.role != "" {
		return
	}
	r.role = Server
	join, joins := r.handWritten("server")
	for _, w := range r.wishes {
		if w.Flag.Name != "server" {
			continue
		}
		if w.rank != rankArgs {
			r.role, r.roleAt = Agent, w.At
			return
		}
		join.At, joins = w.At, true
	}
	if joins {
		r.found.Warnf(join.At, "no role is given, so this node joins as a further server; set k3s.role to agent or server")
	}
}

func (r *resolver) dropForRole() {
	r.wishes = slices.DeleteFunc(r.wishes, func(w wish) bool {
		switch {
		case r.role == Agent && !w.Flag.Agent:
			r.found.Warnf(w.At, "%s is for servers only, and is left out on this agent; set it on the servers", w.Flag.Name)
		case r.role == Server && !w.Flag.Server:
			r.found.Warnf(w.At, "%s is for agents only, and is left out on this server", w.Flag.Name)
		default:
			return false
		}
		return true
	})
}

// dropMeantEtcd mends `--cluster-init --datastore-endpoint etcd`, which old releases let pass.
func (r *resolver) dropMeantEtcd() {
	if !slices.ContainsFunc(r.wishes, func(w wish) bool { return w.Flag.Name == "cluster-init" && w.Value == "true" }) {
		return
	}
	r.wishes = slices.DeleteFunc(r.wishes, func(w wish) bool {
		meant := w.Flag.Name == "datastore-endpoint" && w.Value == "etcd"
		if meant {
			r.found.Warnf(w.At, "datastore-endpoint takes a URL, and is left out; cluster-init alone gives embedded etcd")
		}
		return meant
	})
}

// dropFallbacks lets k3s's own files beat server_url, token and K3S_*, which were variables under k3OS.
func (r *resolver) dropFallbacks() {
	for i, w := range r.wishes {
		if w.rank > rankShorthand || w.Flag.Type == flags.List {
			continue
		}
		// A drop-in that sorts later wins by k3s's own rule.
		if e, ok := r.handWritten(w.Flag.Name); ok && e.Via < DropinDir+"/"+DropinPrefix {
			r.wishes[i].dropped = fmt.Sprintf("it is only a fallback, and %s sets %s", e.At, w.Flag.Name)
			if e.Items[len(e.Items)-1].Text != w.Value {
				r.found.Warnf(w.At, "%s is also set at %s, which wins; keep one of them", w.Flag.Name, e.At)
			}
		}
	}
}

// repeated is why a wish is dropped when a later one says the same.
const repeated = "repeated"

// dropSuperseded takes out of the lists what a later wish replaces, since k3s can only append.
func (r *resolver) dropSuperseded() {
	later := map[[2]string]wish{}
	for i, w := range slices.Backward(r.wishes) {
		key := [2]string{w.Flag.Name, w.Identity()}
		if w.Flag.Type != flags.List || w.Flag.Families {
			key[1] = ""
		}
		next, ok := later[key]
		sameSource := next.layer == w.layer
		switch {
		case w.dropped != "" || w.Flag.Passthrough():
		case !ok:
			later[key] = w
		case w.Flag.Type != flags.List && !sameSource:
			// k3s itself lets the later drop-in win, and this one stays a true record of its source.
			later[key] = w
		case next.Value == w.Value:
			r.wishes[i].dropped = repeated
		case w.Flag.Families && sameSource && next.rank == w.rank:
		default:
			r.wishes[i].dropped = fmt.Sprintf("%s sets it too, and has the higher priority", next.At)
			if sameSource {
				r.found.Warnf(w.At, "%s is also set at %s, which wins; keep one of them", w.Flag.Name, next.At)
			}
		}
	}
}

func argument(u flags.Use) string {
	if u.Flag.Type == flags.Bool {
		return "--" + u.Flag.Name
	}
	return "--" + u.Flag.Name + "=" + u.Value
}

// distinct drops repeats, which several values on one line would cause.
func distinct(found diag.List) diag.List {
	seen := map[diag.Diagnostic]bool{}
	return slices.DeleteFunc(found, func(d diag.Diagnostic) bool {
		defer func() { seen[d] = true }()
		return seen[d]
	})
}
