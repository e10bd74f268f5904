// Package registry reaches OCI registries and their mirrors: it pulls into the cache, and pushes updates.
package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"kiln/image/input/cache"
	"kiln/internal/progress"
)

// localHost is in the names of the images that kiln assembles. No registry has that name.
const localHost = "kiln.local"

// Client holds what all requests share. Only pulling needs its Cache.
type Client struct {
	Cache *cache.Cache
	// Mirrors maps a registry's host to the URL to use instead, which may end in a path.
	Mirrors  map[string]string
	Progress *progress.Reporter
	// Pause is the first wait between tries. Zero is the default.
	Pause time.Duration
}

// Repository is where an image's repository is really reached.
type Repository struct {
	client Client
	// Ref is the image that it was found by.
	Ref  Reference
	name name.Repository
	// login is from the mirror's URL. If it is nil, Docker's config and credential helpers are asked.
	login authn.Authenticator
	// plain allows HTTP without TLS.
	plain bool
}

// Repository finds the repository of an image, without a request.
func (c Client) Repository(image string) (Repository, error) {
	ref, err := Parse(image)
	if err != nil {
		return Repository{}, err
	}
	repo, address := Repository{client: c, Ref: ref}, &url.URL{Host: ref.Host}
	if ref.Host == localHost {
		return repo, errors.New(localHost + " is no registry; supply the image as a file under images in the spec")
	}
	if mirror := c.mirror(ref.Host); mirror != "" {
		if !strings.Contains(mirror, "://") {
			mirror = "//" + mirror
		}
		if address, err = url.Parse(mirror); err != nil || address.Host == "" {
			return repo, fmt.Errorf("the mirror of %s is not a URL like https://registry.example.com", ref.Host)
		}
	}
	if password, ok := address.User.Password(); ok {
		repo.login = &authn.Basic{Username: address.User.Username(), Password: password}
	}
	var options []name.Option
	onThisHost := address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback()
	if repo.plain = address.Scheme == "http" || address.Scheme == "" && onThisHost; repo.plain {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(address.Host, options...)
	// containerd's mirror URLs include the API's own /v2.
	prefix := strings.TrimPrefix(address.Path+"/", "/v2/")
	repo.name = registry.Repo(strings.TrimPrefix(path.Join(prefix, ref.Repo), "/"))
	return repo, err
}

// mirror returns the mirror of a host, under whichever of the host's names the spec gives it.
func (c Client) mirror(host string) string {
	for _, key := range slices.Sorted(maps.Keys(c.Mirrors)) {
		if canonicalHost(key) == host {
			return c.Mirrors[key]
		}
	}
	return ""
}

func (r Repository) authenticator(ctx context.Context) (authn.Authenticator, error) {
	if r.login != nil {
		return r.login, nil
	}
	login, err := authn.Resolve(ctx, authn.DefaultKeychain, r.name)
	if err != nil {
		return nil, fmt.Errorf("cannot read the login for %s from Docker's config.json: %w", r.host(), err)
	}
	return login, nil
}

func (r Repository) host() string { return canonicalHost(r.name.RegistryStr()) }
