package debian

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"kiln/image/input/fetch"
)

// archiveKeys are the archive, security and stable release keys of Debian 12 and 13,
// from the package debian-archive-keyring 2025.1.
//
//go:embed debian-archive-keyring.pgp
var archiveKeys []byte

const maxReleaseSize = 8 << 20

// release is a suite's verified list of indexes.
type release struct {
	suite string
	// url is the suite's folder under dists.
	url              string
	date, validUntil time.Time
	byHash           bool
	files            map[string]listedFile
}

type listedFile struct {
	sha256 string
	size   int64
}

func (a *Archive) fetchRelease(ctx context.Context, suite string) (*release, error) {
	url := a.mirror(suite).url(time.Time{}) + "/dists/" + suite
	signed, err := a.Fetch.Bytes(ctx, url+"/InRelease", maxReleaseSize)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, mirrorHint(suite))
	}
	keys := a.Keyring
	if keys == nil {
		keys = archiveKeys
	}
	r, err := parseRelease(signed, keys, suite)
	if err != nil {
		return nil, fmt.Errorf("cannot trust %s: %w; %s", fetch.Redact(url+"/InRelease"), err, mirrorHint(suite))
	}
	// A closed site's mirror is old by design, so this does not stop the build.
	if !r.validUntil.IsZero() && time.Now().After(r.validUntil) {
		a.Progress.Warnf("the mirror's %s expired on %s, so it may lack security fixes",
			suite, r.validUntil.Format(time.DateOnly))
	}
	r.url = url
	return r, nil
}

func mirrorHint(suite string) string {
	if suite == security {
		return "to use another mirror, set mirrors.debian-security in the spec"
	}
	return "to use another mirror, set mirrors.debian in the spec, or " + mirrorVariable
}

func parseRelease(signed, keys []byte, suite string) (*release, error) {
	text, err := verify(signed, keys)
	if err != nil {
		return nil, err
	}
	if name := text.field("Codename"); name != suite {
		return nil, fmt.Errorf("it describes %q, not %s", name, suite)
	}
	r := &release{suite: suite, byHash: text.field("Acquire-By-Hash") == "yes", files: map[string]listedFile{}}
	if r.date, err = time.Parse(time.RFC1123, text.field("Date")); err != nil {
		return nil, errors.New("it has no valid date")
	}
	r.validUntil, _ = time.Parse(time.RFC1123, text.field("Valid-Until")) // stable has none
	for line := range strings.Lines(text.field("SHA256")) {
		if words := strings.Fields(line); len(words) == 3 {
			size, _ := strconv.ParseInt(words[1], 10, 64) // no file will fit a size of 0
			r.files[words[2]] = listedFile{words[0], size}
		}
	}
	return r, nil
}

// verify returns the signed part of a clear-signed file, and nothing that lies around it.
func verify(signed, keys []byte) (paragraph, error) {
	keyring, err := openpgp.ReadKeyRing(bytes.NewReader(keys))
	if err != nil {
		return "", err
	}
	block, _ := clearsign.Decode(signed)
	if block == nil {
		return "", errors.New("it is not a signed Release file")
	}
	if _, err := block.VerifySignature(keyring, &packet.Config{}); err != nil {
		return "", fmt.Errorf("it has no good signature by Debian's archive keys (%w)", err)
	}
	return paragraph(block.Plaintext), nil
}
