package change

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"kiln/internal/kube"
	"kiln/internal/store"
	"kiln/k3s"
)

// RotateTokens has the cluster take new tokens, through the server that runs on config below root. Each node
// must then restart on them. It may be repeated until this server has. A nil dial opens ordinary connections.
func RotateTokens(ctx context.Context, root string, config *k3s.Config, next k3s.Passwords, dial kube.Dial) error {
	read := k3s.Below(root)
	now := config.PasswordsInForce(read)
	if now == next {
		return nil
	}
	// k3s rotates only the servers' token, but then saves this whole file in the datastore. An agents' token
	// that came only by the config would leave the file newer than that copy, and k3s would not start again.
	passwords := root + config.PasswordFile()
	err := setPasswords(passwords, map[string]string{k3s.ServerUser: now.Own, k3s.AgentUser: next.Agent})
	if err != nil {
		return err
	}
	response, err := putToken(ctx, root, config, now.Own, next.Own, dial)
	switch {
	case err != nil && config.WrittenPassword(read) == next.Own:
		return nil // an earlier call has done it, and k3s cannot start on its old token
	case err != nil:
		err = fmt.Errorf("k3s must run to take new tokens: %w", err)
	case response.StatusCode != http.StatusOK:
		err = fmt.Errorf("k3s answers %s to the new token; see journalctl -u %s", response.Status, config.Distribution().Unit)
	default:
		return nil
	}
	return errors.Join(err, backdate(passwords))
}

func setPasswords(file string, passwords map[string]string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	users, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	for _, user := range users {
		if len(user) > 1 && passwords[user[1]] != "" {
			user[0] = passwords[user[1]]
		}
	}
	var changed bytes.Buffer
	if err := csv.NewWriter(&changed).WriteAll(users); err != nil {
		return err
	}
	return errors.Join(store.Write(file, changed.Bytes(), 0o600), backdate(file))
}

// backdate has k3s take the datastore's copy of a file at its next start.
func backdate(file string) error { return os.Chtimes(file, time.Time{}, time.Unix(1, 0)) }

// putToken does what k3s token rotate does, which takes the new token only on its command line.
func putToken(
	ctx context.Context, root string, c *k3s.Config, old, next string, dial kube.Dial,
) (*http.Response, error) {
	url, ca := c.RotationURL()
	body, _ := json.Marshal(map[string]string{"newToken": next}) // strings never fail
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(k3s.ServerUser, old)
	authority, err := os.ReadFile(root + ca)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	transport := &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}
	response, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Do(request)
	if err != nil {
		return nil, err
	}
	return response, response.Body.Close()
}
