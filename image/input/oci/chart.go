package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"kiln/image/input/cache"
	"kiln/image/input/fetch"
	"kiln/image/input/registry"
)

// chartTypes are those of a chart's layer. The second is that of Helm before 3.7.
var chartTypes = []types.MediaType{"application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"}

// Chart returns the archive of the Helm chart at an address like oci://host/path/name. The version
// is exact, a range, or empty for the newest; the lock pins what it stood for.
func (s *Store) Chart(ctx context.Context, address, version string) (cache.Blob, error) {
	blob, err := s.chart(ctx, address, version)
	if err != nil {
		name := strings.TrimSpace(fetch.Redact(address) + " " + version)
		return blob, fmt.Errorf("cannot pull the chart %s: %w", name, err)
	}
	return blob, nil
}

func (s *Store) chart(ctx context.Context, address, version string) (cache.Blob, error) {
	repo, err := s.locate(strings.TrimPrefix(address, "oci://"))
	ref := repo.Ref
	if ref == (registry.Reference{}) {
		err = errors.New("its address is not like oci://host/path/name")
	}
	if err != nil {
		return cache.Blob{}, err
	}
	if version == "" && ref.Tag != "latest" {
		version = ref.Tag
	}
	digest, err := s.Lock.Pin("chart", strings.TrimSpace(address+" "+version), func() (string, error) {
		if ref.Digest != "" {
			return ref.Digest, nil
		}
		tag, err := chartTag(ctx, repo, version)
		if err != nil {
			return "", err
		}
		return repo.Digest(ctx, tag)
	})
	if err != nil {
		return cache.Blob{}, err
	}
	r, err := remoteRoot(ctx, repo, digest)
	if err != nil {
		return cache.Blob{}, err
	}
	doc, _, err := r.document(r.digest)
	if err != nil {
		return cache.Blob{}, err
	}
	for _, layer := range doc.Layers {
		if slices.Contains(chartTypes, layer.MediaType) {
			return repo.Blob(ctx, layer.Digest)
		}
	}
	return cache.Blob{}, errors.New("what the registry holds there is not a Helm chart")
}

// chartTag returns the tag for a version, in which Helm writes _ for +.
func chartTag(ctx context.Context, repo registry.Repository, version string) (string, error) {
	if _, err := semver.StrictNewVersion(strings.TrimPrefix(version, "v")); err == nil {
		return strings.ReplaceAll(version, "+", "_"), nil
	}
	wanted, err := semver.NewConstraint(cmp.Or(version, "*"))
	if err != nil {
		return "", fmt.Errorf("%q is neither a version nor a range of versions", version)
	}
	tags, err := repo.Tags(ctx)
	if err != nil {
		return "", err
	}
	var best *semver.Version
	for _, tag := range tags {
		v, err := semver.NewVersion(strings.ReplaceAll(tag, "_", "+"))
		if err == nil && wanted.Check(v) && (best == nil || v.GreaterThan(best)) {
			best = v
		}
	}
	if best == nil {
		return "", fmt.Errorf("none of its %d versions matches", len(tags))
	}
	return strings.ReplaceAll(best.Original(), "+", "_"), nil
}
