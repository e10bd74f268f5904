package registry

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"kiln/internal/update"
)

// Push stores updates under one name, and returns the digest of their index. The name is set last,
// so a push that is cut leaves it as it was.
func (c Client) Push(ctx context.Context, name string, updates []*update.Update) (digest string, _ error) {
	repo, err := c.Repository(name)
	if err != nil {
		return "", err
	}
	do := func(step func(...remote.Option) error) error {
		_, err := request(ctx, repo, func(options []remote.Option) (any, error) { return nil, step(options...) })
		return err
	}
	for _, u := range updates {
		for _, blob := range u.Blobs() {
			layer, err := partial.CompressedToLayer(updateBlob{ctx, u, blob})
			if err == nil {
				err = do(func(options ...remote.Option) error { return remote.WriteLayer(repo.name, layer, options...) })
			}
			if err != nil {
				return "", err
			}
		}
		if err := do(func(options ...remote.Option) error { return repo.putManifest(u, options) }); err != nil {
			return "", err
		}
	}
	text, err := update.Index(updates...)
	if err != nil {
		return "", err
	}
	index, tag := rawManifest{text, types.OCIImageIndex}, repo.name.Tag(repo.Ref.Tagged().Tag)
	if err := do(func(options ...remote.Option) error { return remote.Put(tag, index, options...) }); err != nil {
		return "", err
	}
	if slices.ContainsFunc(updates, func(u *update.Update) bool { return u.Standard }) {
		c.Progress.Warnf("%s takes only standard media types, so nodes of kiln's first release cannot pull this update; "+
			"give those the .update file", repo.host())
	}
	hash, err := partial.Digest(index)
	return hash.String(), err
}

// putManifest stores the form of a manifest that all nodes read or, if that is refused, the one
// that all registries take.
func (r Repository) putManifest(u *update.Update, options []remote.Option) error {
	id, text := u.Manifest()
	err := remote.Put(r.name.Digest(id.Digest.String()), rawManifest{text, types.OCIManifestSchema1}, options...)
	refusals := []int{http.StatusBadRequest, http.StatusUnsupportedMediaType}
	answer, ok := errors.AsType[*transport.Error](err)
	if ok && slices.Contains(refusals, answer.StatusCode) && !u.Standard {
		u.Standard = true
		return r.putManifest(u, options)
	}
	return err
}

type rawManifest struct {
	text []byte
	kind types.MediaType
}

func (d rawManifest) RawManifest() ([]byte, error)        { return d.text, nil }
func (d rawManifest) MediaType() (types.MediaType, error) { return d.kind, nil }

type updateBlob struct {
	ctx    context.Context
	update *update.Update
	blob   update.Blob
}

func (b updateBlob) Digest() (v1.Hash, error)            { return b.blob.Digest, nil }
func (b updateBlob) Size() (int64, error)                { return b.blob.Size, nil }
func (b updateBlob) MediaType() (types.MediaType, error) { return "application/octet-stream", nil }
func (b updateBlob) Compressed() (io.ReadCloser, error)  { return b.update.OpenBlob(b.ctx, b.blob) }
