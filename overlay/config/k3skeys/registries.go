package k3skeys

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kiln/internal/diag"
	"kiln/k3s/check"
	"kiln/overlay/config/registries"
	"kiln/overlay/config/unitfile"
	"kiln/overlay/config/value"
)

// mergedRegistries is k3s.registries of all sources, merged by key.
type mergedRegistries struct {
	file registries.File
	at   diag.Pos
}

func (r *mergedRegistries) read(v value.Value) {
	r.at = v.At
	v.Read(value.Keys{
		"mirrors": intoHosts(&r.file.Mirrors, readMirror),
		"configs": intoHosts(&r.file.Configs, readRegistryConfig),
		"auths":   intoHosts(&r.file.Configs, func(c *registries.Config, v value.Value) { readRegistryAuth(&c.Auth, v) }),
	})
}

// intoHosts keeps a host with nothing under it: as a mirror, that turns on k3s's embedded registry.
func intoHosts[T any](hosts *map[registries.Text]T, read func(*T, value.Value)) func(value.Value) {
	return func(v value.Value) {
		if *hosts == nil {
			*hosts = map[registries.Text]T{}
		}
		for _, host := range v.Entries() {
			name := registries.Text(host.Key)
			if strings.Contains(host.Key, "/") {
				host.Path = v.Path // a URL may hold a login
				host.Warnf("matches a registry by HOST or HOST:PORT; remove the scheme and the path")
			}
			settings := (*hosts)[name]
			read(&settings, host)
			(*hosts)[name] = settings
		}
	}
}

func intoText(text *registries.Text) func(value.Value) {
	return value.Into(text, func(v value.Value) registries.Text { return registries.Text(v.Text()) })
}

func readMirror(m *registries.Mirror, v value.Value) {
	v.Read(value.Keys{
		"endpoint": func(v value.Value) {
			m.Endpoints = nil
			for _, item := range v.Items() {
				if !check.IsEndpoint(item.Word()) {
					item.Errorf("must be a URL such as https://mirror.example.com:5000")
				}
				m.Endpoints = append(m.Endpoints, registries.Text(item.Word()))
			}
		},
		"rewrite": func(v value.Value) {
			if m.Rewrites == nil {
				m.Rewrites = map[registries.Text]registries.Text{}
			}
			for _, rule := range v.Entries() {
				if _, err := regexp.Compile(rule.Key); err != nil {
					rule.Errorf("is not a regular expression")
				}
				m.Rewrites[registries.Text(rule.Key)] = registries.Text(rule.Text())
			}
		},
	})
}

func readRegistryConfig(c *registries.Config, v value.Value) {
	v.Read(value.Keys{
		"auth": func(v value.Value) { readRegistryAuth(&c.Auth, v) },
		"tls": func(v value.Value) {
			v.Read(value.Keys{
				"ca_file": intoText(&c.TLS.CAFile), "cert_file": intoText(&c.TLS.CertFile), "key_file": intoText(&c.TLS.KeyFile),
				"insecure_skip_verify": value.Into(&c.TLS.SkipVerify, value.Value.Bool),
			})
		},
	})
}

func readRegistryAuth(a *registries.Auth, v value.Value) {
	v.Read(value.Keys{
		"username": intoText(&a.Username), "password": intoText(&a.Password),
		"auth": intoText(&a.Auth), "identity_token": intoText(&a.IdentityToken),
	})
}

// finishRegistries writes k3s.registries to the file that k3s will read, and checks what else is to be in that file.
func (r *Reader) finishRegistries(name string) {
	name, given := path.Clean("/"+name), r.registries
	var generated []byte
	if len(given.file.Mirrors)+len(given.file.Configs) > 0 {
		text, err := yaml.Marshal(given.file)
		if err != nil {
			r.Errorf(given.at, "cannot write k3s.registries: %v", err)
			return
		}
		generated = append([]byte(unitfile.Header), text...)
		r.Generate(name, generated, given.at).Hide(true)
	}
	for _, f := range slices.Backward(r.Plan.K3s.Input.Files) {
		if f.Path != name {
			continue
		}
		switch written := r.Files[name]; {
		case generated != nil && written == nil:
			return // the file on disk is replaced
		case generated != nil && written.Append:
			f.Data, f.Verbatim = slices.Concat(generated, written.Content), false
		}
		found := check.Registries(f)
		r.Add(found...)
		r.Plan.K3s.Diagnostics = append(r.Plan.K3s.Diagnostics, found...)
		r.Plan.K3s.Broken = r.Plan.K3s.Broken || found.Err() != nil
		return
	}
}
