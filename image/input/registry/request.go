package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"kiln/internal/idletimeout"
	"kiln/internal/realm"
	"kiln/internal/retry"
)

// ErrUnreachable is matched by the error for a registry that does not answer.
var ErrUnreachable = errors.New("is unreachable")

var (
	errNotFound = errors.New("does not have it")
	errPlain    = errors.New("plain HTTP is not allowed")
)

// request calls try until it succeeds or meets a lasting fault, which it puts into plain words.
// The library's own retries are off: they miss rate limits and cuts in the middle of a blob.
func request[T any](ctx context.Context, r Repository, try func([]remote.Option) (T, error)) (none T, _ error) {
	if err := r.client.Cache.Reach(); err != nil {
		return none, err
	}
	login, err := r.authenticator(ctx)
	if err != nil {
		return none, err
	}
	never := func(error) bool { return false }
	return retry.Do(ctx, retry.Policy{Pause: r.client.Pause}, func() (T, error) {
		wire := attempt{plain: r.plain}
		value, err := try([]remote.Option{
			remote.WithContext(ctx), remote.WithAuth(login), remote.WithUserAgent("kiln"),
			remote.WithTransport(transport.NewRetry(realm.Transport{Inner: &wire}, transport.WithRetryPredicate(never))),
			remote.WithRetryPredicate(never), remote.WithRetryStatusCodes(), remote.WithRetryBackoff(remote.Backoff{Steps: 1}),
		})
		answer, answered := errors.AsType[*transport.Error](err)
		if !answered {
			return value, r.explain(err)
		}
		err = r.explainStatus(answer.StatusCode, login != authn.Anonymous)
		if wait := time.Duration(wire.wait.Load()); retry.TemporaryStatus(answer.StatusCode) && wait <= retry.MaxWait {
			err = retry.After(wait, err)
		}
		return value, err
	})
}

// explain adds the remedy to a fault of the connection, and marks it if another try may help.
func (r Repository) explain(err error) error {
	if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%s is not trusted (%w); SSL_CERT_FILE names the authorities to trust", r.host(), cause)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("%[1]s speaks plain HTTP; to allow that, give it the mirror http://%[1]s", r.host())
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return err
	}
	// A url.Error repeats the URL, whose query may hold a signature.
	if cause, ok := errors.AsType[*url.Error](err); ok {
		const remedy = "check the network and the proxy settings, or name a mirror for it"
		return retry.Temporary(fmt.Errorf("%s %w (%w); %s", r.host(), ErrUnreachable, cause.Err, remedy))
	}
	if retry.IsTemporary(err) || errors.Is(err, io.ErrUnexpectedEOF) {
		return retry.Temporary(fmt.Errorf("%s: %w; a new build keeps the layers that came whole", r.host(), err))
	}
	return err
}

func (r Repository) explainStatus(code int, loggedIn bool) error {
	host, denied := r.host(), code == http.StatusUnauthorized || code == http.StatusForbidden
	switch {
	case code == http.StatusNotFound:
		return fmt.Errorf("%s %w; check the name and the tag", host, errNotFound)
	case denied && loggedIn:
		return fmt.Errorf("%s refuses the login, or has no such repository; "+
			"check the name, and run docker login %[1]s again", host)
	case denied:
		return fmt.Errorf("%s wants a login, or has no such repository; check the name, or run docker login %[1]s", host)
	case code == http.StatusTooManyRequests:
		return fmt.Errorf("the rate limit of %s is reached; wait, run docker login %[1]s, or name a mirror for it", host)
	}
	return fmt.Errorf("%s answers %d %s", host, code, http.StatusText(code))
}

// attempt carries the requests of one try.
type attempt struct {
	plain bool
	// wait is how long the server asked to be left alone.
	wait atomic.Int64
}

func (a *attempt) RoundTrip(req *http.Request) (*http.Response, error) {
	// The library would fall back on plain HTTP, login and all, for any private address.
	if req.URL.Scheme == "http" && !a.plain {
		return nil, errPlain
	}
	resp, err := sharedTransport.RoundTrip(req)
	if err == nil {
		a.wait.Store(int64(retry.Wait(resp)))
		resp.Body = retry.Body{ReadCloser: resp.Body}
	}
	return resp, err
}

var sharedTransport = func() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.DialContext = idletimeout.Dialer{}.DialContext
	return t
}()
