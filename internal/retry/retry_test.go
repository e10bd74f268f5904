package retry

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestDo(t *testing.T) {
	fault := errors.New("fault")
	for name, c := range map[string]struct {
		err    error
		tries  int
		waited time.Duration
	}{
		"a lasting fault":  {err: fault, tries: 1},
		"a temporary one":  {err: fmt.Errorf("wrapped: %w", Temporary(fault)), tries: 3},
		"a wait as asked":  {err: After(7*time.Second, fault), tries: 3, waited: 14 * time.Second},
		"a wait for hours": {err: After(6*time.Hour, fault), tries: 3, waited: 2 * MaxWait},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries, began := 0, time.Now()
			_, err := Do(t.Context(), Policy{Tries: 3, Pause: time.Millisecond}, func() (int, error) {
				tries++
				return 0, c.err
			})
			waited := time.Since(began).Truncate(time.Second)
			if !errors.Is(err, fault) || err.Error() != c.err.Error() || tries != c.tries || waited != c.waited {
				t.Errorf("%s gives %v after %d tries and %s", name, err, tries, waited)
			}
		})
	}
}

func TestAnInterruptionIsTheError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := Do(ctx, Policy{}, func() (int, error) {
		cancel()
		return 0, Temporary(errors.New("cut"))
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
