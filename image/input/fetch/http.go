package fetch

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// maxRetryAfter bounds the wait that a server may ask for, in seconds.
const maxRetryAfter = 60

var httpClient = &http.Client{Transport: newTransport()}

func newTransport() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	// Some servers label a .tgz as gzip-encoded, and the hash is that of the file as stored.
	t.DisableCompression = true
	t.MaxIdleConnsPerHost = 16
	t.DialContext = (&net.Dialer{Timeout: 10 * time.Second}).DialContext
	return t
}

// passingError is a fault that another try may not meet.
type passingError struct{ error }

func (e passingError) Unwrap() error { return e.error }

// statusError is an answer other than the file.
type statusError struct {
	code int
	wait error // a *backoff.RetryAfterError, if the server named a time
}

func (e statusError) Error() string {
	return fmt.Sprintf("the server answers %d %s", e.code, http.StatusText(e.code))
}

func (e statusError) Is(target error) bool {
	return target == ErrNotFound && (e.code == http.StatusNotFound || e.code == http.StatusGone)
}

func (e statusError) Unwrap() error { return e.wait }

// body is a response that gives up when the server falls silent or sends too much.
type body struct {
	ctx         context.Context
	cancel      context.CancelCauseFunc
	watchdog    *time.Timer
	stall       time.Duration
	source      io.ReadCloser
	read, limit int64
}

func (c *Client) open(ctx context.Context, address string, limit int64) (*body, error) {
	b := &body{stall: orDefault(c.Stall, defaultStall), limit: limit, source: http.NoBody}
	b.ctx, b.cancel = context.WithCancelCause(ctx)
	b.watchdog = time.AfterFunc(b.stall, func() { b.cancel(fmt.Errorf("the server has sent nothing for %s", b.stall)) })
	if err := b.request(address); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *body) request(address string) error {
	req, err := http.NewRequestWithContext(b.ctx, http.MethodGet, address, nil)
	if err != nil || req.URL.Host == "" || req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return errors.New("it is not a valid http or https URL")
	}
	req.Header.Set("User-Agent", "kiln")
	resp, err := httpClient.Do(req)
	if err != nil {
		return b.unreachable(req.URL.Host, err)
	}
	b.source = resp.Body
	status := statusError{code: resp.StatusCode}
	switch code := resp.StatusCode; {
	case code == http.StatusOK && resp.ContentLength > b.limit:
		return tooLarge(b.limit)
	case code == http.StatusOK:
		return nil
	case code >= 500 || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout:
		if seconds, err := strconv.Atoi(resp.Header.Get("Retry-After")); err == nil && seconds > 0 {
			status.wait = backoff.RetryAfter(min(seconds, maxRetryAfter))
		}
		return passingError{status}
	}
	return status
}

func (b *body) unreachable(host string, err error) error {
	if cause := context.Cause(b.ctx); cause != nil {
		return passingError{cause}
	}
	// A url.Error repeats the URL, with its user and query.
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w; SSL_CERT_FILE names the authorities to trust", err)
	}
	return passingError{fmt.Errorf("%s is unreachable (%w); check the address, the network and the proxy settings", host, err)}
}

func (b *body) Read(p []byte) (int, error) {
	b.watchdog.Reset(b.stall)
	n, err := b.source.Read(p)
	b.watchdog.Stop() // a slow disk is no fault of the server
	b.read += int64(n)
	switch {
	case b.read > b.limit:
		return 0, tooLarge(b.limit)
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	case b.ctx.Err() != nil:
		return n, passingError{context.Cause(b.ctx)}
	}
	return n, passingError{fmt.Errorf("the connection was cut (%w)", err)}
}

func (b *body) Close() error {
	b.watchdog.Stop()
	defer b.cancel(nil)
	return b.source.Close()
}

// plainHost reports whether address is a valid URL that names no user, so that any @ is in its path.
func plainHost(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Host != "" && u.User == nil && u.Fragment == ""
}
