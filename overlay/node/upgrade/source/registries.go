package source

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpproxy"

	"kiln/internal/update"
	"kiln/k3s"
	"kiln/overlay/config/registries"
	"kiln/overlay/node/supervisor"
)

const dockerHub, dockerHubAPI = "docker.io", "registry-1.docker.io"

// Network is how k3s reaches registries, and so how an upgrade does.
type Network struct {
	// Registries is the text of registries.yaml.
	Registries []byte
	// MirrorsOnly means that a registry that has mirrors is never asked itself.
	MirrorsOnly bool
	Proxy       func(*http.Request) (*url.URL, error)
}

// NewNetwork returns the network of the node below root, whose k3s was last started on setup, or never.
func NewNetwork(root string, d *k3s.Distribution, setup *supervisor.Setup) (n Network) {
	file, env := d.RegistriesFile(), map[string]string{}
	if setup != nil {
		file, n.MirrorsOnly = setup.Config.RegistriesFile(), setup.Config.MirrorsOnly()
		for _, pair := range setup.Config.Env {
			env[strings.ToUpper(pair.Key)] = pair.Value
		}
	}
	n.Registries, _ = os.ReadFile(root + file) // most nodes have none
	get := func(name string) string {
		return cmp.Or(env["CONTAINERD_"+name], env[name], os.Getenv(name), os.Getenv(strings.ToLower(name)))
	}
	proxies := httpproxy.Config{HTTPProxy: get("HTTP_PROXY"), HTTPSProxy: get("HTTPS_PROXY"), NoProxy: get("NO_PROXY")}
	proxy := proxies.ProxyFunc()
	n.Proxy = func(request *http.Request) (*url.URL, error) { return proxy(request.URL) }
	return n
}

// Find returns a board's update from the first of a name's mirrors, or else its registry, that has it.
func (n Network) Find(ctx context.Context, reference, board string) (*update.Update, error) {
	sources, err := n.sources(reference)
	if err != nil {
		return nil, err
	}
	return First(ctx, board, sources...)
}

func (n Network) sources(reference string) (sources []*update.Registry, _ error) {
	ref, err := update.ParseReference(reference)
	if err != nil {
		return nil, err
	}
	var file registries.File
	// The parser's message may quote a password.
	if yaml.Unmarshal(n.Registries, &file) != nil {
		return nil, errors.New("cannot read registries.yaml; see kiln-node status")
	}
	host, api := ref.Context().RegistryStr(), ref.Context().RegistryStr()
	if host == name.DefaultRegistry {
		host, api = dockerHub, dockerHubAPI
	}
	m := forHost(file.Mirrors, host)
	endpoints := m.Endpoints
	if !n.MirrorsOnly || len(endpoints) == 0 {
		endpoints = append(endpoints, registries.Text(api))
	}
	for i, endpoint := range endpoints {
		source := &update.Registry{Repository: ref.Context().RepositoryStr(), Identifier: ref.Identifier(), Proxy: n.Proxy}
		if source.Base, err = endpointURL(string(endpoint)); err != nil {
			return nil, fmt.Errorf("a mirror of %s in registries.yaml is not a URL", host)
		}
		isMirror := i < len(m.Endpoints)
		if !isMirror && slices.ContainsFunc(sources, func(s *update.Registry) bool { return s.Base.Host == api }) {
			break
		}
		if isMirror {
			source.Repository = rewrite(source.Repository, m.Rewrites)
		}
		if source.Base.Host != api {
			source.Namespace = host
		}
		settings := forHost(file.Configs, strings.Replace(source.Base.Host, dockerHubAPI, dockerHub, 1))
		if err := configure(source, settings); err != nil {
			return nil, fmt.Errorf("cannot use the settings of %s in registries.yaml: %w", source.Base.Host, err)
		}
		sources = append(sources, source)
	}
	return sources, nil
}

func forHost[T any](settings map[registries.Text]T, host string) T {
	if found, ok := settings[registries.Text(host)]; ok {
		return found
	}
	return settings["*"]
}

// endpointURL follows k3s: with no scheme it is HTTPS, except on this machine, and with no path it is /v2.
func endpointURL(endpoint string) (*url.URL, error) {
	if !strings.Contains(endpoint, "://") {
		endpoint = "//" + endpoint
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" {
		return nil, errors.New("not a URL")
	}
	onThisHost := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
	if u.Scheme == "" && onThisHost && u.Port() != "" && u.Port() != "443" {
		u.Scheme = "http"
	}
	path := cmp.Or(strings.TrimRight(u.Path, "/"), "/v2")
	return &url.URL{Scheme: cmp.Or(u.Scheme, "https"), Host: u.Host, Path: path}, nil
}

func rewrite(repository string, rules map[registries.Text]registries.Text) string {
	for _, pattern := range slices.Sorted(maps.Keys(rules)) {
		if form, err := regexp.Compile(string(pattern)); err == nil && form.MatchString(repository) {
			return form.ReplaceAllString(repository, string(rules[pattern]))
		}
	}
	return repository
}

func configure(source *update.Registry, c registries.Config) error {
	source.Login = authn.Anonymous
	if a := c.Auth; a != (registries.Auth{}) {
		source.Login = authn.FromConfig(authn.AuthConfig{
			Username: string(a.Username), Password: string(a.Password),
			Auth: string(a.Auth), IdentityToken: string(a.IdentityToken),
		})
	}
	source.TLS = &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: c.TLS.SkipVerify}
	if c.TLS.CAFile != "" {
		authority, err := os.ReadFile(string(c.TLS.CAFile))
		if err != nil {
			return err
		}
		if source.TLS.RootCAs, err = x509.SystemCertPool(); err != nil {
			return err
		}
		source.TLS.RootCAs.AppendCertsFromPEM(authority)
	}
	if c.TLS.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(string(c.TLS.CertFile), string(c.TLS.KeyFile))
		source.TLS.Certificates = []tls.Certificate{pair}
		return err
	}
	return nil
}

// Secrets returns the passwords and tokens in registries.yaml.
func (n Network) Secrets() (secrets []string) {
	var file registries.File
	_ = yaml.Unmarshal(n.Registries, &file) // k3s cannot have logged what it could not read
	for _, c := range file.Configs {
		secrets = append(secrets, string(c.Auth.Password), string(c.Auth.Auth), string(c.Auth.IdentityToken))
	}
	return secrets
}
