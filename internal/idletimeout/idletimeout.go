// Package idletimeout opens connections that give up on a server that falls silent, however long a
// transfer may take as a whole.
package idletimeout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// Dialer has the DialContext of an http.Transport.
type Dialer struct {
	// Timeout is how long a server may be silent. Zero is a minute.
	Timeout time.Duration
}

// DialContext connects to an address.
func (d Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	inner, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return conn{inner, cmp.Or(d.Timeout, time.Minute)}, nil
}

type conn struct {
	net.Conn
	timeout time.Duration
}

func (c conn) Read(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("the server has sent nothing for %s: %w", c.timeout, os.ErrDeadlineExceeded)
	}
	return n, err
}

// Write puts off the deadline of a Read that is waiting for the answer to a long upload.
func (c conn) Write(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
