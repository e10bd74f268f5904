package oci

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"kiln/internal/impatient"
	"kiln/internal/realm"
)

const (
	maxTries      = 5
	defaultPause  = 500 * time.Millisecond
	maxRetryAfter = 60 // seconds
)

// Errors that callers can tell apart.
var (
	ErrNotFound    = errors.New("does not have it")
	ErrUnreachable = errors.New("is unreachable")
)

var errPlain = errors.New("plain HTTP is not allowed")

// retry calls try until it succeeds or meets a lasting fault, which it puts into plain words.
// The library's own retries are off: they miss rate limits and cuts in the middle of a blob.
func retry[T any](ctx context.Context, r repository, try func([]remote.Option) (T, error)) (result T, err error) {
	if err := r.store.Cache.Reach(); err != nil {
		return result, err
	}
	login, err := r.authenticator(ctx)
	if err != nil {
		return result, err
	}
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.Multiplier = cmp.Or(r.store.Pause, defaultPause), 2
	var last error
	result, err = backoff.Retry(ctx, func() (T, error) {
		watch := attempt{plain: r.plain}
		value, err := try([]remote.Option{
			remote.WithContext(ctx), remote.WithAuth(login), remote.WithUserAgent("kiln"),
			remote.WithTransport(transport.NewRetry(realm.Transport{Inner: &watch}, transport.WithRetryPredicate(never))),
			remote.WithRetryPredicate(never), remote.WithRetryStatusCodes(), remote.WithRetryBackoff(remote.Backoff{Steps: 1}),
		})
		if err == nil {
			return value, nil
		}
		var passing bool
		switch passing, last = r.explain(err, login != authn.Anonymous); {
		case !passing || watch.seconds.Load() > maxRetryAfter:
			return value, backoff.Permanent(err)
		case watch.seconds.Load() > 0:
			return value, backoff.RetryAfter(int(watch.seconds.Load()))
		}
		return value, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxTries(maxTries), backoff.WithMaxElapsedTime(0))
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return result, context.Cause(ctx)
	}
	return result, last
}

func never(error) bool { return false }

func (r repository) host() string { return canonicalHost(r.name.RegistryStr()) }

// explain says whether another try may help, and what to tell the user if it does not.
func (r repository) explain(err error, loggedIn bool) (passing bool, plain error) {
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		return r.explainStatus(answer.StatusCode, loggedIn)
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return false, err
	}
	if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return false, fmt.Errorf("%s is not trusted (%w); SSL_CERT_FILE names the authorities to trust", r.host(), cause)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return false, fmt.Errorf("%[1]s speaks plain HTTP; to allow that, give it the mirror http://%[1]s", r.host())
	}
	// A url.Error repeats the URL, whose query may hold a signature.
	if cause, ok := errors.AsType[*url.Error](err); ok {
		return true, fmt.Errorf("%s %w (%w); check the network and the proxy settings, or name a mirror for it", r.host(), ErrUnreachable, cause.Err)
	}
	_, cut := errors.AsType[net.Error](err)
	if cut || errors.Is(err, io.ErrUnexpectedEOF) || strings.Contains(err.Error(), "stream error") {
		return true, fmt.Errorf("the connection to %s was cut %d times (%w); a new build keeps the layers that came whole", r.host(), maxTries, err)
	}
	return false, err
}

func (r repository) explainStatus(code int, loggedIn bool) (passing bool, plain error) {
	host, denied := r.host(), code == http.StatusUnauthorized || code == http.StatusForbidden
	switch {
	case code == http.StatusNotFound:
		return false, fmt.Errorf("%s %w; check the name and the tag", host, ErrNotFound)
	case denied && loggedIn:
		return false, fmt.Errorf("%s refuses the login, or has no such repository; check the name, and run docker login %s again", host, host)
	case denied:
		return false, fmt.Errorf("%s wants a login, or has no such repository; check the name, or run docker login %s", host, host)
	case code == http.StatusTooManyRequests:
		return true, fmt.Errorf("the rate limit of %s is reached; wait, run docker login %s, or name a mirror for it", host, host)
	}
	return code >= 500 || code == http.StatusRequestTimeout, fmt.Errorf("%s answers %d %s", host, code, http.StatusText(code))
}

// attempt carries the requests of one try.
type attempt struct {
	plain bool
	// seconds is how long the server asked to be left alone.
	seconds atomic.Int64
}

func (w *attempt) RoundTrip(req *http.Request) (*http.Response, error) {
	// The library would fall back on plain HTTP, login and all, for any private address.
	if req.URL.Scheme == "http" && !w.plain {
		return nil, errPlain
	}
	resp, err := sharedTransport.RoundTrip(req)
	if err == nil {
		if seconds, err := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 64); err == nil {
			w.seconds.Store(seconds)
		}
	}
	return resp, err
}

var sharedTransport = func() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.DialContext = impatient.Dial
	return t
}()
