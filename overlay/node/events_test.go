//go:build linux

package node

import (
	"context"
	"testing"

	"kiln/internal/wait"
)

// The kernel accepts both subscriptions from any user. TestLiveApply has the events themselves.
func TestEventSourcesStartAndEnd(t *testing.T) {
	s := wait.NewSignal()
	sources := map[string]func(context.Context, wait.Signal) error{"addresses": onAddressChange, "clock": onClockSet}
	for name, source := range sources {
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- source(ctx, s) }()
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
