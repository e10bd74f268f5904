package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"kiln/image/input/cache"
	"kiln/image/input/fetch"
)

// Chart returns the archive of the Helm chart at an address like oci://host/path/name. The version
// is exact, a range, or empty for the newest; the lock pins what it stood for.
func (s *Store) Chart(ctx context.Context, address, version string) (cache.Blob, error) {
	blob, err := s.chart(ctx, address, version)
	if err != nil {
		return blob, fmt.Errorf("cannot pull the chart %s: %w", strings.TrimSpace(fetch.Redact(address)+" "+version), err)
	}
	return blob, nil
}

func (s *Store) chart(ctx context.Context, address, version string) (cache.Blob, error) {
	ref, err := parseReference(strings.TrimPrefix(address, "oci://"))
	if err != nil {
		return cache.Blob{}, errors.New("its address is not like oci://host/path/name")
	}
	repo, err := s.repository(ref)
	if err != nil {
		return cache.Blob{}, err
	}
	if version == "" && ref.tag != "latest" {
		version = ref.tag
	}
	digest, err := s.Lock.Pin("chart", strings.TrimSpace(address+" "+version), func() (string, error) {
		if ref.digest != "" {
			return ref.digest, nil
		}
		tag, err := repo.chartTag(ctx, version)
		if err != nil {
			return "", err
		}
		return repo.digest(ctx, tag)
	})
	if err != nil {
		return cache.Blob{}, err
	}
	r, err := repo.root(ctx, ref, digest)
	if err != nil {
		return cache.Blob{}, err
	}
	return s.chartLayer(r)
}

func (s *Store) chartLayer(r root) (cache.Blob, error) {
	doc, _, err := r.document(r.digest)
	if err != nil {
		return cache.Blob{}, err
	}
	for _, layer := range doc.Layers {
		// The second type is that of Helm before 3.7.
		if layer.MediaType == "application/vnd.cncf.helm.chart.content.v1.tar+gzip" || layer.MediaType == "application/tar+gzip" {
			_, err := r.blob(layer.Digest)
			blob, _ := s.Cache.Get(layer.Digest.Hex)
			return blob, err
		}
	}
	return cache.Blob{}, errors.New("what the registry holds there is not a Helm chart")
}

// chartTag returns the tag for a version, in which Helm writes _ for +.
func (r repository) chartTag(ctx context.Context, version string) (string, error) {
	if _, err := semver.StrictNewVersion(strings.TrimPrefix(version, "v")); err == nil {
		return strings.ReplaceAll(version, "+", "_"), nil
	}
	wanted, err := semver.NewConstraint(cmp.Or(version, "*"))
	if err != nil {
		return "", fmt.Errorf("%q is neither a version nor a range of versions", version)
	}
	tags, err := retry(ctx, r, func(options []remote.Option) ([]string, error) { return remote.List(r.name, options...) })
	if err != nil {
		return "", err
	}
	var best *semver.Version
	for _, tag := range tags {
		if v, err := semver.NewVersion(strings.ReplaceAll(tag, "_", "+")); err == nil && wanted.Check(v) && (best == nil || v.GreaterThan(best)) {
			best = v
		}
	}
	if best == nil {
		return "", fmt.Errorf("none of its %d versions matches", len(tags))
	}
	return strings.ReplaceAll(best.Original(), "+", "_"), nil
}
