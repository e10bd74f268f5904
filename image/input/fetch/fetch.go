// Package fetch downloads files over HTTP, and tries again where that may help.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"kiln/image/input/cache"
	"kiln/internal/progress"
	"kiln/internal/retry"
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

	once      sync.Once
	transport *http.Transport
}

// LimitedBlob returns the file with the given SHA-256, of at most limit bytes, from the cache or else from url.
// If sha256 is empty, it downloads whatever is there.
func (c *Client) LimitedBlob(ctx context.Context, url, sha256 string, limit int64) (cache.Blob, error) {
	sha256 = strings.ToLower(sha256)
	if blob, ok := c.Cache.Get(sha256); ok {
		return blob, nil
	}
	keep := func(r io.Reader) (cache.Blob, error) { return c.Cache.Put(r, sha256) }
	return download(ctx, c, url, limit, keep)
}

// Bytes returns a file of at most limit bytes, and does not cache it.
func (c *Client) Bytes(ctx context.Context, url string, limit int64) ([]byte, error) {
	return download(ctx, c, url, limit, io.ReadAll)
}

// download hands the body at url to keep, afresh after each temporary fault.
func download[T any](ctx context.Context, c *Client, url string, limit int64,
	keep func(io.Reader) (T, error),
) (result T, _ error) {
	tooLarge := fmt.Errorf("it is larger than the expected %s", humanize.IBytes(uint64(limit)))
	err := c.get(ctx, url, nil, func(response *http.Response) (err error) {
		if response.ContentLength > limit {
			return tooLarge
		}
		result, err = keep(http.MaxBytesReader(nil, retry.Body{ReadCloser: response.Body}, limit))
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return tooLarge
		}
		return err
	})
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("cannot download %s: %w", Redact(url), err)
	}
	return result, err
}

// Redirect returns the first path that url redirects to and that wanted accepts, without going there.
// It is empty if the redirects end at some other page.
func (c *Client) Redirect(ctx context.Context, url string, wanted func(path string) bool) (path string, _ error) {
	const maxRedirects = 5
	follow := func(next *http.Request, via []*http.Request) error {
		if wanted(next.URL.Path) {
			path = next.URL.Path
		}
		if path != "" || len(via) > maxRedirects {
			return http.ErrUseLastResponse
		}
		return nil
	}
	err := c.get(ctx, url, follow, func(*http.Response) error { return nil })
	if path != "" {
		return path, nil
	}
	return "", err
}
