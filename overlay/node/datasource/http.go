package datasource

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/url"
	"time"
)

const (
	dialTimeout    = 5 * time.Second
	requestTimeout = 60 * time.Second
)

// direct asks metadata services. It has no proxy and follows no redirect, as they are on the link
// and what is sent to them must stay there.
var direct = &http.Client{
	Transport:     &http.Transport{DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext, DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// request is one question to a server.
type request struct {
	method, url string
	// name stands for the URL in messages.
	name   string
	header http.Header
}

func (r request) send(ctx context.Context, client *http.Client) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, r.method, r.url, nil)
	if err != nil {
		return nil, withoutURL(err)
	}
	maps.Copy(req.Header, r.header)
	resp, err := client.Do(req)
	if err != nil {
		return nil, withoutURL(err)
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK, http.StatusNoContent:
		return readAll(r.name, resp.Body)
	case http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", r.name, fs.ErrNotExist)
	}
	return nil, statusError{r.name, resp.StatusCode}
}

type statusError struct {
	name string
	code int
}

func (e statusError) Error() string {
	return fmt.Sprintf("the server answers %d %s for %s", e.code, http.StatusText(e.code), e.name)
}

// withoutURL drops the URL that net/http puts in its errors, since a query may hold a secret.
func withoutURL(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return err
}

// download fetches a config, or the named one of NoCloud's files.
func (l *loader) download(ctx context.Context, address, file string) ([]byte, error) {
	if !l.Network {
		return nil, errOffline
	}
	name := cmp.Or(file, "the config")
	data, err := request{method: http.MethodGet, url: address, name: name}.send(ctx, cmp.Or(l.Client, http.DefaultClient))
	optional := file == "network-config" || file == "vendor-data"
	// Object stores answer 403 for what is not there.
	if status, ok := errors.AsType[statusError](err); ok && optional && status.code == http.StatusForbidden {
		return nil, fs.ErrNotExist
	}
	start := bytes.ToLower(bytes.TrimSpace(data[:min(len(data), 100)]))
	if bytes.HasPrefix(start, []byte("<!doctype html")) || bytes.HasPrefix(start, []byte("<html")) {
		if optional {
			return nil, fs.ErrNotExist
		}
		return nil, fmt.Errorf("the server answers with a web page for %s; use the URL of the raw file", name)
	}
	return data, err
}
