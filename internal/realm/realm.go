// Package realm lets a registry on a private address have its token service on another port, as GitLab
// does. go-containerregistry refuses every private realm but the registry's own host and port, so that a
// registry cannot point kiln at other machines. That still holds: only the port may differ.
package realm

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// prefix starts the path under which the library sees the token service, at the registry's own port.
const prefix = "/.token-service/"

var parameter = regexp.MustCompile(`(?i)\brealm="([^"]*)"`)

// Transport goes between the library and the network.
type Transport struct{ Inner http.RoundTripper }

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if hidden, ok := strings.CutPrefix(request.URL.Path, prefix); ok {
		if service := onOtherPort(request.URL, hidden); service != nil {
			request = request.Clone(request.Context())
			service.RawQuery = request.URL.RawQuery
			request.URL, request.Host = service, ""
			return t.Inner.RoundTrip(request)
		}
	}
	response, err := t.Inner.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	challenges := response.Header["Www-Authenticate"]
	for i, challenge := range challenges {
		if m := parameter.FindStringSubmatch(challenge); m != nil {
			if service := onOtherPort(request.URL, m[1]); service != nil {
				shown := url.URL{Scheme: request.URL.Scheme, Host: request.URL.Host, RawQuery: service.RawQuery}
				service.RawQuery = ""
				shown.Path = prefix + service.String()
				challenges[i] = strings.Replace(challenge, m[1], shown.String(), 1)
			}
		}
	}
	return response, nil
}

// onOtherPort parses address if it is on the registry's machine, and no less secure.
func onOtherPort(registry *url.URL, address string) *url.URL {
	service, err := url.Parse(address)
	if err != nil || service.Hostname() != registry.Hostname() || service.Host == registry.Host ||
		service.Scheme != "https" && service.Scheme != registry.Scheme {
		return nil
	}
	return service
}
