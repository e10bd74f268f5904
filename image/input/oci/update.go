package oci

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/google/go-containerregistry/pkg/authn"

	"kiln/internal/update"
)

// Updates returns the source of the updates under a name.
func (s *Store) Updates(ctx context.Context, name string) (update.Source, error) {
	ref, err := parseReference(name)
	if err != nil {
		return nil, err
	}
	repo, err := s.repository(ref)
	if err != nil {
		return nil, err
	}
	source := &update.Registry{
		Base:       &url.URL{Scheme: "https", Host: repo.name.RegistryStr(), Path: "/v2"},
		Repository: repo.name.RepositoryStr(), Identifier: cmp.Or(ref.digest, ref.tag), Proxy: http.ProxyFromEnvironment,
	}
	if repo.plain {
		source.Base.Scheme = "http"
	}
	source.Login, err = repo.authenticator(ctx)
	return source, err
}

func (r repository) authenticator(ctx context.Context) (authn.Authenticator, error) {
	if r.login != nil {
		return r.login, nil
	}
	login, err := authn.Resolve(ctx, authn.DefaultKeychain, r.name)
	if err != nil {
		return nil, fmt.Errorf("cannot read the login for %s from Docker's config.json: %w", r.host(), err)
	}
	return login, nil
}
