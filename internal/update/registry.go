package update

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"kiln/internal/idletimeout"
	"kiln/internal/realm"
	"kiln/internal/retry"
)

// ParseReference reads the name of an update in a registry.
func ParseReference(text string) (name.Reference, error) {
	ref, err := name.ParseReference(text)
	if err != nil || strings.Contains(text, "://") {
		return nil, errors.New("this is not a name in a registry; " +
			"write host/repository:tag, with the repository in lower case")
	}
	return ref, nil
}

// Registry is an update in a registry, or in one mirror of it.
type Registry struct {
	// Base is the API's address, which ends in /v2.
	Base       *url.URL
	Repository string
	// Identifier is a tag or a digest.
	Identifier string
	// Namespace tells a mirror which registry it stands for. It may be empty.
	Namespace string
	Login     authn.Authenticator
	TLS       *tls.Config
	Proxy     func(*http.Request) (*url.URL, error)

	client *http.Client
}

// Index implements Source.
func (r *Registry) Index(ctx context.Context) ([]byte, error) {
	text, err := r.document(ctx, r.Identifier)
	if err == nil && strings.Contains(r.Identifier, ":") && blobOf(text).Digest.String() != r.Identifier {
		return nil, errDamaged
	}
	return text, err
}

// Manifest implements Source.
func (r *Registry) Manifest(ctx context.Context, digest v1.Hash) ([]byte, error) {
	return r.document(ctx, digest.String())
}

func (r *Registry) document(ctx context.Context, identifier string) ([]byte, error) {
	header := http.Header{"Accept": {
		string(types.OCIImageIndex), string(types.OCIManifestSchema1),
		string(types.DockerManifestList), string(types.DockerManifestSchema2),
	}}
	return retry.Do(ctx, retries, func() ([]byte, error) {
		response, err := r.get(ctx, "manifests/"+identifier, header)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(io.LimitReader(response.Body, maxDocument))
		return text, r.explain(err)
	})
}

// Blob implements Source.
func (r *Registry) Blob(ctx context.Context, blob Blob, span Span) (io.ReadCloser, Span, error) {
	header := http.Header{"Accept-Encoding": {"identity"}}
	if span != (Span{0, blob.Size}) {
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", span.Start, span.End-1))
	}
	response, err := r.get(ctx, "blobs/"+blob.Digest.String(), header)
	if err != nil {
		return nil, span, err
	}
	if response.StatusCode == http.StatusOK {
		span = Span{0, blob.Size}
	}
	return response.Body, span, nil
}

func (r *Registry) get(ctx context.Context, path string, header http.Header) (*http.Response, error) {
	if err := r.connect(ctx); err != nil {
		return nil, r.explain(err)
	}
	address := r.Base.JoinPath(r.Repository, path)
	if r.Namespace != "" {
		address.RawQuery = url.Values{"ns": {r.Namespace}}.Encode()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := r.client.Do(request)
	if err != nil {
		return nil, r.explain(err)
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		_ = response.Body.Close() // only read from
		return nil, r.explain(&transport.Error{StatusCode: response.StatusCode})
	}
	return response, nil
}

// connect learns how the registry wants to be logged in to.
func (r *Registry) connect(ctx context.Context) error {
	if r.client != nil {
		return nil
	}
	var options []name.Option
	if r.Base.Scheme == "http" {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(r.Base.Host, options...)
	if err != nil {
		return err
	}
	network := &http.Transport{Proxy: r.Proxy, TLSClientConfig: r.TLS, DialContext: idletimeout.Dialer{}.DialContext}
	scopes := []string{registry.Repo(r.Repository).Scope(transport.PullScope)}
	named := transport.NewUserAgent(realm.Transport{Inner: wire{r.Base, network}}, "kiln")
	loggedIn, err := transport.NewWithContext(ctx, registry, r.Login, named, scopes)
	if err == nil {
		r.client = &http.Client{Transport: loggedIn}
	}
	return err
}

// explain puts a fault into plain words, with no URL, whose query may hold a signature.
func (r *Registry) explain(err error) error {
	host := r.Base.Host
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		err = fmt.Errorf("%s answers %d %s", host, answer.StatusCode, http.StatusText(answer.StatusCode))
		switch code := answer.StatusCode; {
		case code == http.StatusNotFound:
			return fmt.Errorf("%s does not have it; check the name and the tag", host)
		case code == http.StatusUnauthorized || code == http.StatusForbidden:
			return fmt.Errorf("%s wants another login, or has no such repository; check the name and the login", host)
		case retry.TemporaryStatus(code):
			return retry.Temporary(err)
		}
		return err
	}
	if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%s is not trusted (%w); add its authority", host, cause)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("%[1]s speaks plain HTTP; to allow that, give it the mirror http://%[1]s", host)
	}
	if cause, ok := errors.AsType[*url.Error](err); ok {
		err = cause.Err
	}
	if err == nil {
		return nil
	}
	return retry.Temporary(fmt.Errorf("%s is unreachable (%w); check the network and the proxy settings", host, err))
}

// wire holds the library to the registry's own address. It would fall back on plain HTTP, login and
// all, for any private one, and it asks for /v2/ at the top of a mirror that lies further down.
type wire struct {
	base  *url.URL
	inner http.RoundTripper
}

func (w wire) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Host == w.base.Host {
		request = request.Clone(request.Context())
		request.URL.Scheme = w.base.Scheme
		if request.URL.Path == "/v2/" {
			request.URL.Path = w.base.Path + "/"
		}
	}
	return w.inner.RoundTrip(request)
}
