// Package retry tries a transfer again after a fault that may pass, such as a cut connection or a busy server.
package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Defaults of a Policy.
const (
	DefaultTries = 5
	DefaultPause = 500 * time.Millisecond
)

// MaxWait bounds the wait that a server may ask for.
const MaxWait = time.Minute

// Policy says how often to try. Zero values choose the defaults.
type Policy struct {
	Tries uint
	// Pause is the wait after a first failure. It doubles with each further one.
	Pause time.Duration
}

// Do calls try until it succeeds, fails with an error that is not Temporary, or has used up its tries.
// It returns the last error, or the cause of ctx's end.
func Do[T any](ctx context.Context, p Policy, try func() (T, error)) (T, error) {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.Multiplier = cmp.Or(p.Pause, DefaultPause), 2
	var last error
	result, err := backoff.Retry(ctx, func() (value T, _ error) {
		value, last = try()
		fault, again := errors.AsType[temporary](last)
		switch {
		case last != nil && !again:
			return value, backoff.Permanent(last)
		case fault.wait > 0:
			return value, &backoff.RetryAfterError{Duration: min(fault.wait, MaxWait)}
		}
		return value, last
	}, backoff.WithBackOff(pauses), backoff.WithMaxTries(cmp.Or(p.Tries, DefaultTries)), backoff.WithMaxElapsedTime(0))
	if err == nil {
		return result, nil
	}
	return result, cmp.Or(context.Cause(ctx), last)
}

type temporary struct {
	error
	wait time.Duration
}

func (t temporary) Unwrap() error { return t.error }

// Temporary marks a fault that another try may not meet. The mark survives wrapping.
func Temporary(err error) error { return After(0, err) }

// After is Temporary for a fault whose server has said how long to wait.
func After(wait time.Duration, err error) error { return temporary{err, wait} }

// IsTemporary reports whether err bears the mark.
func IsTemporary(err error) bool {
	_, ok := errors.AsType[temporary](err)
	return ok
}

// TemporaryStatus reports whether an HTTP status is that of a server that is busy or down for a while.
func TemporaryStatus(code int) bool {
	return code >= 500 || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout
}

// Wait returns how long a server asks to be left alone, or 0.
func Wait(response *http.Response) time.Duration {
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 32) // a date counts as none
	return time.Duration(seconds) * time.Second
}

// Body marks the faults of a response's body as temporary, which tells them from those of where it is copied to.
type Body struct{ io.ReadCloser }

func (b Body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = Temporary(fmt.Errorf("the connection was cut (%w)", err))
	}
	return n, err
}
