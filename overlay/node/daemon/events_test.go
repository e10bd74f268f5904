//go:build linux

package daemon

import (
	"context"
	"testing"
)

// The kernel accepts both subscriptions from any user. TestLiveApply has the events themselves.
func TestEventSourcesStartAndEnd(t *testing.T) {
	s := make(signal, 1)
	for name, source := range map[string]func(context.Context) error{"addresses": s.onAddressChange, "clock": s.onClockSet} {
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- source(ctx) }()
		select {
		case err := <-ended:
			t.Fatalf("%s: %v", name, err)
		case <-s:
		}
		cancel()
		if err := <-ended; err == nil {
			t.Errorf("%s ended with no error, which follow needs", name)
		}
	}
}
