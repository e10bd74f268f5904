// Package kube is a small client of the Kubernetes API, for the kubeconfigs that k3s writes.
package kube

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"kiln/internal/wait"
)

const (
	requestTimeout = 30 * time.Second
	maxErrorSize   = 64 << 10
	// rewatchPause parts the end of a watch from the next.
	rewatchPause = 5 * time.Second
)

// PatchType is the media type of a patch.
type PatchType string

// The kinds of patch. Custom resources take no strategic one.
const (
	MergePatch     PatchType = "application/merge-patch+json"
	StrategicPatch PatchType = "application/strategic-merge-patch+json"
)

// Client talks to one API server. Paths start with a slash and may carry a query.
type Client struct {
	server    string
	transport *http.Transport
}

// Dial opens a connection.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// Open reads a kubeconfig and its certificates, and connects to nothing yet. It reads them again for
// each connection, as k3s renews them when it starts.
func Open(kubeconfig string) (*Client, error) {
	data, err := os.ReadFile(kubeconfig)
	if err != nil {
		return nil, err
	}
	client, err := Parse(kubeconfig, data, nil)
	if err != nil {
		return nil, err
	}
	client.transport.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		data, err := os.ReadFile(kubeconfig)
		if err != nil {
			return nil, err
		}
		_, config, err := parseConfig(kubeconfig, data)
		if err != nil {
			return nil, err
		}
		config.NextProtos = []string{"h2", "http/1.1"}
		return (&tls.Dialer{Config: config}).DialContext(ctx, network, address)
	}
	return client, nil
}

// Parse returns the client of a kubeconfig that has been read. A nil dial opens ordinary connections.
func Parse(path string, kubeconfig []byte, dial Dial) (*Client, error) {
	server, config, err := parseConfig(path, kubeconfig)
	if err != nil {
		return nil, err
	}
	// The server is on this machine, so no proxy applies. HTTP/2 puts all watches on one connection.
	transport := &http.Transport{
		DialContext: dial, TLSClientConfig: config, ForceAttemptHTTP2: true, IdleConnTimeout: 2 * time.Minute,
	}
	return &Client{strings.TrimSuffix(server, "/"), transport}, nil
}

// Close drops the connections that are not in use.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// StatusError is the server's refusal of a request.
type StatusError struct {
	Code    int
	Message string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the API server answered %d: %s", e.Code, e.Message)
}

// HasCode reports whether err is a refusal with the given HTTP status.
func HasCode(err error, code int) bool {
	status, ok := errors.AsType[*StatusError](err)
	return ok && status.Code == code
}

// IsNotFound reports whether err says that an object, or its kind, does not exist.
func IsNotFound(err error) bool { return HasCode(err, http.StatusNotFound) }

// Ready returns nil if the API server passes its readiness checks.
func (c *Client) Ready(ctx context.Context) error { return c.Get(ctx, "/readyz", nil) }

// Get decodes what is at path into out, unless that is nil.
func (c *Client) Get(ctx context.Context, path string, out any) error {
	return c.do(ctx, http.MethodGet, path, "", nil, out)
}

// Create adds an object to the collection at path.
func (c *Client) Create(ctx context.Context, path string, object any) error {
	return c.do(ctx, http.MethodPost, path, "application/json", object, nil)
}

// Patch changes the object at path and decodes the result into out, unless that is nil.
func (c *Client) Patch(ctx context.Context, path string, kind PatchType, patch, out any) error {
	return c.do(ctx, http.MethodPatch, path, string(kind), patch, out)
}

// Delete removes the object at path.
func (c *Client) Delete(ctx context.Context, path string) error {
	return c.do(ctx, http.MethodDelete, path, "", nil, nil)
}

// Change is one event of a watch.
type Change struct {
	// Type is ADDED, MODIFIED or DELETED.
	Type   string         `json:"type"`
	Object map[string]any `json:"object"`
}

// Watch reports each object in the collection at path as added, and then each change, until ctx
// ends or the server closes the stream, which it does about once an hour.
func (c *Client) Watch(ctx context.Context, path string, report func(Change)) error {
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	body, err := c.send(ctx, http.MethodGet, path+separator+"watch=true", "", nil)
	if err != nil {
		return err
	}
	defer body.Close()
	for decoder := newDecoder(body); ; {
		var change Change
		if err := decoder.Decode(&change); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if change.Type == "ERROR" {
			return fmt.Errorf("cannot go on watching %s: %v", path, change.Object["message"])
		}
		report(change)
	}
}

// Follow keeps a watch open until ctx ends, and calls lost whenever it has broken off. It reports no
// error, and so suits a caller that reads what it needs anyway and only wants to be woken.
func (c *Client) Follow(ctx context.Context, path string, report func(Change), lost func()) {
	for ; ctx.Err() == nil; wait.Sleep(ctx, rewatchPause) {
		_ = c.Watch(ctx, path, report)
		lost()
	}
}

func (c *Client) do(ctx context.Context, method, path, mediaType string, in, out any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := c.send(ctx, method, path, mediaType, in)
	if err != nil {
		return err
	}
	defer body.Close()
	if out == nil {
		_, err = io.Copy(io.Discard, body)
		return err
	}
	return newDecoder(body).Decode(out)
}

// newDecoder keeps numbers as they are written, since a float cannot hold every int64.
func newDecoder(r io.Reader) *json.Decoder {
	decoder := json.NewDecoder(r)
	decoder.UseNumber()
	return decoder
}

func (c *Client) send(ctx context.Context, method, path, mediaType string, in any) (io.ReadCloser, error) {
	var content io.Reader
	if in != nil {
		data, err := json.Marshal(in)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(data)
	}
	request, err := http.NewRequestWithContext(ctx, method, c.server+path, content)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "kiln-node")
	request.Header.Set("Accept", "application/json, */*")
	if in != nil {
		request.Header.Set("Content-Type", mediaType)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the API server: %w", err)
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorSize)) // the status matters more than its text
	return nil, &StatusError{response.StatusCode, refusal(text)}
}

// refusal returns the message of a Status object, or the failed checks of a health page.
func refusal(body []byte) string {
	var status struct {
		Message string `json:"message"`
	}
	if json.Unmarshal(body, &status) != nil || status.Message == "" {
		status.Message = string(body)
	}
	var lines []string
	for line := range strings.Lines(status.Message) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "[+]") {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "; ")
}
