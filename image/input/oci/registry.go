package oci

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"kiln/image/input/cache"
	"kiln/image/root/tree"
)

// localHost is in the names of the images that kiln assembles. No registry has that name.
const localHost = "kiln.local"

// repository is where an image's repository is really reached.
type repository struct {
	store *Store
	name  name.Repository
	// login is from the mirror's URL. If it is nil, Docker's config and credential helpers are asked.
	login authn.Authenticator
	// plain allows HTTP without TLS.
	plain bool
}

func (s *Store) repository(ref reference) (repository, error) {
	if ref.host == localHost {
		return repository{}, fmt.Errorf("%s is no registry; supply the image as a file under images in the spec", localHost)
	}
	repo, address := repository{store: s}, &url.URL{Host: ref.host}
	if mirror := s.mirror(ref.host); mirror != "" {
		if !strings.Contains(mirror, "://") {
			mirror = "//" + mirror
		}
		var err error
		if address, err = url.Parse(mirror); err != nil || address.Host == "" {
			return repo, fmt.Errorf("the mirror of %s is not a URL like https://registry.example.com", ref.host)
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
	repo.name = registry.Repo(strings.TrimPrefix(path.Join(prefix, ref.repo), "/"))
	return repo, err
}

// mirror returns the mirror of a host, under whichever of the host's names the spec gives it.
func (s *Store) mirror(host string) string {
	for _, key := range slices.Sorted(maps.Keys(s.Mirrors)) {
		if canonicalHost(key) == host {
			return s.Mirrors[key]
		}
	}
	return ""
}

// resolve pins an image's name to a digest.
func (s *Store) resolve(ctx context.Context, image string) (root, error) {
	ref, err := parseReference(image)
	if err != nil {
		return root{}, err
	}
	repo, err := s.repository(ref)
	if err != nil {
		return root{}, err
	}
	digest := ref.digest
	if digest == "" {
		if digest, err = s.Lock.Pin("image", ref.String(), func() (string, error) { return repo.digest(ctx, ref.tag) }); err != nil {
			return root{}, err
		}
	}
	return repo.root(ctx, ref, digest)
}

func (r repository) root(ctx context.Context, ref reference, digest string) (root, error) {
	hash, err := v1.NewHash(digest)
	if err != nil {
		return root{}, fmt.Errorf("its pin %q in the lock is not a digest; delete that entry", digest)
	}
	return root{
		ref: ref, digest: hash, remote: true,
		manifest: r.cached(func(h v1.Hash) (cache.Blob, error) { return r.manifest(ctx, r.name.Digest(h.String())) }),
		blob:     r.cached(func(h v1.Hash) (cache.Blob, error) { return r.blob(ctx, h) }),
	}, nil
}

func (r repository) cached(download func(v1.Hash) (cache.Blob, error)) func(v1.Hash) (tree.Content, error) {
	return func(digest v1.Hash) (content tree.Content, err error) {
		blob, ok := r.store.Cache.Get(digest.Hex)
		if !ok {
			blob, err = download(digest)
		}
		return tree.Section(blob.Path, 0, blob.Size), err
	}
}

func (r repository) digest(ctx context.Context, tag string) (string, error) {
	blob, err := r.manifest(ctx, r.name.Tag(tag))
	return "sha256:" + blob.SHA256, err
}

func (r repository) manifest(ctx context.Context, ref name.Reference) (cache.Blob, error) {
	blob, err := retry(ctx, r, func(options []remote.Option) (cache.Blob, error) {
		found, err := remote.Get(ref, options...)
		if err != nil {
			return cache.Blob{}, err
		}
		return r.store.Cache.Put(bytes.NewReader(found.Manifest), "")
	})
	if _, pinned := ref.(name.Digest); pinned && errors.Is(err, ErrNotFound) {
		err = fmt.Errorf("%w; if the lock pins %s, delete that entry to take the image afresh", err, ref.Identifier())
	}
	return blob, err
}

func (r repository) blob(ctx context.Context, digest v1.Hash) (cache.Blob, error) {
	return retry(ctx, r, func(options []remote.Option) (cache.Blob, error) {
		layer, err := remote.Layer(r.name.Digest(digest.String()), options...)
		if err != nil {
			return cache.Blob{}, err
		}
		body, err := layer.Compressed()
		if err != nil {
			return cache.Blob{}, err
		}
		defer body.Close()
		return r.store.Cache.Put(body, digest.Hex)
	})
}
