package fetch

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"kiln/internal/idletimeout"
	"kiln/internal/retry"
)

// statusError is an answer other than the file.
type statusError int

func (e statusError) Error() string {
	return fmt.Sprintf("the server answers %d %s", int(e), http.StatusText(int(e)))
}

func (e statusError) Is(target error) bool {
	return target == ErrNotFound && (e == http.StatusNotFound || e == http.StatusGone)
}

// redirectRule is an http.Client's CheckRedirect.
type redirectRule = func(next *http.Request, via []*http.Request) error

// get hands a good answer to use, and asks again after each temporary fault. With no rule it follows all redirects.
func (c *Client) get(ctx context.Context, address string, rule redirectRule, use func(*http.Response) error) error {
	if err := c.Cache.Reach(); err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || req.URL.Host == "" || req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return errors.New("it is not a valid http or https URL")
	}
	req.Header.Set("User-Agent", "kiln")
	c.once.Do(c.makeTransport)
	client := http.Client{Transport: c.transport, CheckRedirect: rule}
	_, err = retry.Do(ctx, retry.Policy{Pause: c.Pause}, func() (any, error) {
		response, err := client.Do(req)
		if err != nil {
			return nil, unreachable(req.URL.Host, err)
		}
		defer response.Body.Close()
		switch code := response.StatusCode; {
		case retry.TemporaryStatus(code):
			return nil, retry.After(retry.Wait(response), statusError(code))
		case code != http.StatusOK:
			return nil, statusError(code)
		}
		return nil, use(response)
	})
	return err
}

func (c *Client) makeTransport() {
	c.transport = http.DefaultTransport.(*http.Transport).Clone()
	// Some servers label a .tgz as gzip-encoded, and the hash is that of the file as stored.
	c.transport.DisableCompression = true
	c.transport.MaxIdleConnsPerHost = 16
	c.transport.DialContext = idletimeout.Dialer{Timeout: c.Stall}.DialContext
}

func unreachable(host string, err error) error {
	// A url.Error repeats the URL, with its user and query.
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w; SSL_CERT_FILE names the authorities to trust", err)
	}
	const remedy = "check the address, the network and the proxy settings"
	return retry.Temporary(fmt.Errorf("%s is unreachable (%w); %s", host, err, remedy))
}
