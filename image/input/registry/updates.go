package registry

import (
	"cmp"
	"context"
	"net/http"
	"net/url"

	"kiln/internal/update"
)

// Updates returns the source of the updates under a name.
func (c Client) Updates(ctx context.Context, name string) (update.Source, error) {
	ref, err := Parse(name)
	if err != nil {
		return nil, err
	}
	repo, err := c.Repository(ref)
	if err != nil {
		return nil, err
	}
	source := &update.Registry{
		Base:       &url.URL{Scheme: "https", Host: repo.name.RegistryStr(), Path: "/v2"},
		Repository: repo.name.RepositoryStr(), Identifier: cmp.Or(ref.Digest, ref.Tag), Proxy: http.ProxyFromEnvironment,
	}
	if repo.plain {
		source.Base.Scheme = "http"
	}
	source.Login, err = repo.authenticator(ctx)
	return source, err
}
