package helm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"go.yaml.in/yaml/v3"

	"kiln/image/input/cache"
	"kiln/image/input/fetch"
	"kiln/image/spec"
	"kiln/internal/diag"
)

const (
	maxIndexSize = 64 << 20
	maxChartSize = 100 << 20
	ociScheme    = "oci://"
)

// chartVersion is one entry of a repository's index.
type chartVersion struct {
	Version string   `yaml:"version"`
	Digest  string   `yaml:"digest"`
	URLs    []string `yaml:"urls"`
}

func (l Loader) pullChart(ctx context.Context, c *spec.Chart) (cache.Blob, error) {
	repo := strings.TrimRight(strings.TrimSuffix(c.Repo, "/index.yaml"), "/")
	if strings.HasPrefix(repo, ociScheme) {
		return l.OCI.Chart(ctx, strings.TrimSuffix(repo+"/"+c.Name, "/"), c.Version)
	}
	base, err := url.Parse(repo + "/")
	if err != nil || base.Scheme != "http" && base.Scheme != "https" {
		return cache.Blob{}, errors.New("repo must be a URL that starts with https://, http:// or oci://")
	}
	if c.Name == "" {
		return cache.Blob{}, errors.New("a chart from a repository needs its name")
	}
	// The pin holds the archive's address, so a locked build needs no index.
	key := strings.TrimSpace(fetch.Redact(repo) + "/" + c.Name + " " + c.Version)
	pin, err := l.Lock.Pin("chart", key, func() (string, error) { return l.resolveChart(ctx, base, c) })
	if err != nil {
		return cache.Blob{}, err
	}
	fields := strings.SplitN(pin, " ", 3)
	if len(fields) != 3 || !strings.HasPrefix(fields[1], "sha256:") {
		return cache.Blob{}, fmt.Errorf("the lock's pin of chart %s is damaged; remove it and run `kiln lock`", c.Name)
	}
	return l.downloadChart(ctx, base, fields[2], strings.TrimPrefix(fields[1], "sha256:"))
}

// downloadChart takes an address from an index. Only a relative one gets the repository's login.
func (l Loader) downloadChart(ctx context.Context, base *url.URL, address, sum string) (cache.Blob, error) {
	if strings.HasPrefix(address, ociScheme) {
		return l.OCI.Chart(ctx, address, "")
	}
	resolved, err := base.Parse(address)
	if err != nil {
		return cache.Blob{}, fmt.Errorf("the repository gives the chart the address %s, which is no URL",
			fetch.Redact(address))
	}
	return l.Fetch.LimitedBlob(ctx, resolved.String(), sum, maxChartSize)
}

// resolveChart returns the version, hash and address of the newest chart that matches.
func (l Loader) resolveChart(ctx context.Context, base *url.URL, c *spec.Chart) (string, error) {
	data, err := l.Fetch.Bytes(ctx, base.JoinPath("index.yaml").String(), maxIndexSize)
	if err != nil {
		return "", err
	}
	var index struct {
		Entries map[string][]chartVersion `yaml:"entries"`
	}
	shown := fetch.Redact(base.String())
	if yaml.Unmarshal(data, &index) != nil || index.Entries == nil {
		return "", fmt.Errorf("%s is not a chart repository: its index.yaml lists no charts", shown)
	}
	versions, found := index.Entries[c.Name]
	if !found {
		hint := diag.Suggest(c.Name, slices.Sorted(maps.Keys(index.Entries)))
		return "", fmt.Errorf("%s has no chart %q%s", shown, c.Name, hint)
	}
	best, err := newestVersion(versions, c.Version)
	if err != nil {
		return "", fmt.Errorf("cannot choose a version of %s in %s: %w", c.Name, shown, err)
	}
	address := best.URLs[0]
	if relative, below := strings.CutPrefix(address, shown); below {
		address = relative
	}
	blob, err := l.downloadChart(ctx, base, address, strings.TrimPrefix(best.Digest, "sha256:"))
	return best.Version + " sha256:" + blob.SHA256 + " " + address, err
}

func newestVersion(versions []chartVersion, wanted string) (chartVersion, error) {
	constraint, err := semver.NewConstraint(cmp.Or(wanted, "*"))
	if err != nil {
		return chartVersion{}, fmt.Errorf("%q is neither a version nor a range of versions", wanted)
	}
	var best chartVersion
	var newest *semver.Version
	for _, entry := range versions {
		version, err := semver.NewVersion(entry.Version)
		switch {
		case err != nil || len(entry.URLs) == 0:
		case entry.Version == wanted:
			return entry, nil
		case constraint.Check(version) && (newest == nil || version.GreaterThan(newest)):
			best, newest = entry, version
		}
	}
	if newest == nil {
		return best, fmt.Errorf("none of its %d versions matches %q", len(versions), wanted)
	}
	return best, nil
}
