package registry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"kiln/image/input/cache"
	"kiln/internal/update"
)

// Tags lists the repository's tags.
func (r Repository) Tags(ctx context.Context) ([]string, error) {
	return request(ctx, r, func(options []remote.Option) ([]string, error) { return remote.List(r.name, options...) })
}

// Digest returns what a tag stands for now.
func (r Repository) Digest(ctx context.Context, tag string) (string, error) {
	blob, err := r.download(ctx, r.name.Tag(tag))
	return "sha256:" + blob.SHA256, err
}

// Manifest returns a manifest or an index, from the cache if that has it.
func (r Repository) Manifest(ctx context.Context, digest v1.Hash) (cache.Blob, error) {
	if blob, ok := r.client.Cache.Get(digest.Hex); ok {
		return blob, nil
	}
	blob, err := r.download(ctx, r.name.Digest(digest.String()))
	if errors.Is(err, errNotFound) {
		err = fmt.Errorf("%w; if the lock pins %s, delete that entry to take the image afresh", err, digest)
	}
	return blob, err
}

func (r Repository) download(ctx context.Context, manifest name.Reference) (cache.Blob, error) {
	return request(ctx, r, func(options []remote.Option) (cache.Blob, error) {
		found, err := remote.Get(manifest, options...)
		if err != nil {
			return cache.Blob{}, err
		}
		return r.client.Cache.Put(bytes.NewReader(found.Manifest), "")
	})
}

// Blob returns a config or a layer, from the cache if that has it.
func (r Repository) Blob(ctx context.Context, digest v1.Hash) (cache.Blob, error) {
	if blob, ok := r.client.Cache.Get(digest.Hex); ok {
		return blob, nil
	}
	return request(ctx, r, func(options []remote.Option) (cache.Blob, error) {
		layer, err := remote.Layer(r.name.Digest(digest.String()), options...)
		if err != nil {
			return cache.Blob{}, err
		}
		body, err := layer.Compressed()
		if err != nil {
			return cache.Blob{}, err
		}
		defer body.Close()
		return r.client.Cache.Put(body, digest.Hex)
	})
}

// Updates returns the source of the updates under a name.
func (c Client) Updates(ctx context.Context, name string) (update.Source, error) {
	repo, err := c.Repository(name)
	if err != nil {
		return nil, err
	}
	source := &update.Registry{
		Base:       &url.URL{Scheme: "https", Host: repo.name.RegistryStr(), Path: "/v2"},
		Repository: repo.name.RepositoryStr(), Identifier: cmp.Or(repo.Ref.Digest, repo.Ref.Tag),
		Proxy: http.ProxyFromEnvironment,
	}
	if repo.plain {
		source.Base.Scheme = "http"
	}
	source.Login, err = repo.authenticator(ctx)
	return source, err
}
