// Package fetch downloads files over HTTP, and tries again where that may help.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/dustin/go-humanize"

	"kiln/image/input/cache"
	"kiln/internal/progress"
)

const (
	maxTries     = 5
	defaultPause = 500 * time.Millisecond
	defaultStall = 60 * time.Second
)

// ErrNotFound is matched by the error for a file that the server does not have.
var ErrNotFound = errors.New("not found")

// Client downloads into a cache, through the proxies that the environment names.
// It is safe for concurrent use. Its errors and reports hold no credentials.
type Client struct {
	Cache    *cache.Cache
	Progress *progress.Reporter
	// Pause is the first wait between tries, and Stall how long a server may be silent. Zero is the default.
	Pause, Stall time.Duration
}

// Blob returns the file with the given SHA-256 from the cache or, failing that, from url.
// If sha256 is empty, it downloads whatever is there.
func (c *Client) Blob(ctx context.Context, url, sha256 string) (cache.Blob, error) {
	return c.LimitedBlob(ctx, url, sha256, math.MaxInt64)
}

// LimitedBlob is Blob for a file of at most limit bytes.
func (c *Client) LimitedBlob(ctx context.Context, url, sha256 string, limit int64) (cache.Blob, error) {
	sha256 = strings.ToLower(sha256)
	if blob, ok := c.Cache.Get(sha256); ok {
		return blob, nil
	}
	return download(ctx, c, url, limit, func(r io.Reader) (cache.Blob, error) { return c.Cache.Put(r, sha256) })
}

// Bytes returns a file of at most limit bytes, and does not cache it.
func (c *Client) Bytes(ctx context.Context, url string, limit int64) ([]byte, error) {
	return download(ctx, c, url, limit, io.ReadAll)
}

// download hands the body at url to keep, afresh after each passing fault.
func download[T any](ctx context.Context, c *Client, url string, limit int64, keep func(io.Reader) (T, error)) (T, error) {
	try := func() (result T, err error) {
		if err := c.Cache.Reach(); err != nil {
			return result, backoff.Permanent(err)
		}
		body, err := c.open(ctx, url, limit)
		if err == nil {
			defer body.Close()
			result, err = keep(body)
		}
		if _, passing := errors.AsType[passingError](err); err != nil && !passing {
			err = backoff.Permanent(err)
		}
		return result, err
	}
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.Multiplier = orDefault(c.Pause, defaultPause), 2
	result, err := backoff.Retry(ctx, try, backoff.WithBackOff(pauses), backoff.WithMaxTries(maxTries), backoff.WithMaxElapsedTime(0))
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return result, context.Cause(ctx)
	}
	return result, fmt.Errorf("cannot download %s: %w", Redact(url), err)
}

func orDefault(d, fallback time.Duration) time.Duration {
	if d == 0 {
		return fallback
	}
	return d
}

func tooLarge(limit int64) error {
	return fmt.Errorf("it is larger than the expected %s", humanize.IBytes(uint64(limit)))
}

// Redact returns a URL without the parts that may hold credentials: its user, password and query.
// It works on text that is no valid URL, since a password with an odd character makes it so.
func Redact(url string) string {
	scheme, rest, found := strings.Cut(url, "://")
	if found {
		scheme += "://"
	} else {
		scheme, rest = "", url
	}
	if at := strings.LastIndex(rest, "@"); at >= 0 && !plainHost(url) {
		rest = rest[at+1:]
	}
	rest, _, _ = strings.Cut(rest, "?")
	return scheme + rest
}
