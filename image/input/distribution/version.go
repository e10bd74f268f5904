package distribution

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"kiln/image/input/fetch"
	"kiln/internal/diag"
)

const (
	channelServer = "https://update.k3s.io"
	channelPath   = "/v1-release/channels/"
	// oldestMinor is the first Kubernetes 1.x whose k3s has what nodes count on, such as a record of
	// the images that it has imported. Its earlier patch releases import them at every start.
	oldestMinor = 30
)

var (
	// versionPattern matches a version of k3s, and captures the minor version of Kubernetes.
	versionPattern = regexp.MustCompile(`^v1\.(\d{1,3})\.\d+(?:-rc\d+)?\+k3s(?:\d+|-[0-9a-f]{8})$`)
	channelPattern = regexp.MustCompile(`^(stable|latest|testing|v1\.\d+(-testing)?)$`)
)

// spelling returns a version or a channel as k3s writes it. Users also copy it from image tags and URLs.
func spelling(version string) string {
	version = strings.ToLower(strings.TrimSpace(version))
	if strings.HasPrefix(version, "1.") {
		version = "v" + version
	}
	return strings.NewReplacer("-k3s", "+k3s", "%2b", "+").Replace(version)
}

// releaseVersion returns the release that the spec names, or that the lock pins its channel to.
func (in Input) releaseVersion(ctx context.Context) (string, error) {
	wanted := cmp.Or(spelling(in.Spec.K3s.Version), "stable")
	switch {
	case versionPattern.MatchString(wanted):
		return wanted, nil
	case !channelPattern.MatchString(wanted):
		hint := diag.Suggest(wanted, []string{"stable", "latest", "testing"})
		if tag := wanted + "+k3s1"; versionPattern.MatchString(tag) {
			hint = fmt.Sprintf("; did you mean %q?", tag)
		}
		return "", diag.Errorf(in.Spec.K3s.At,
			"k3s.version %q is neither a release like v1.35.1+k3s1 nor a channel like stable or v1.35%s",
			in.Spec.K3s.Version, hint)
	}
	address := cmp.Or(in.mirror(), channelServer) + channelPath + wanted
	version, err := in.Lock.Pin("release", wanted, func() (string, error) {
		// A channel redirects to the page of its release.
		page, err := in.Fetch.Redirect(ctx, address, func(p string) bool { return versionPattern.MatchString(path.Base(p)) })
		if err == nil && page == "" {
			err = errors.New("its answer names no release")
		}
		return path.Base(page), err
	})
	switch {
	case errors.Is(err, fetch.ErrNotFound):
		return "", diag.Errorf(in.Spec.K3s.At, "k3s has no channel %s at %s; try stable", wanted, fetch.Redact(address))
	case err != nil:
		return "", fmt.Errorf("cannot ask %s for the release: %w; %s", fetch.Redact(address), err, elsewhere)
	}
	return version, nil
}
