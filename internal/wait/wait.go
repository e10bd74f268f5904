// Package wait lets a loop sleep until it has something to do.
package wait

import (
	"context"
	"time"
)

// Sleep returns after a span, or once ctx has ended.
func Sleep(ctx context.Context, span time.Duration) { Signal(nil).Sleep(ctx, span) }

// Signal wakes a loop. Raised several times before the loop looks, it wakes it once.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks, and any goroutine may call it.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Sleep returns after a span, once ctx has ended, or when s is raised.
func (s Signal) Sleep(ctx context.Context, span time.Duration) {
	select {
	case <-ctx.Done():
	case <-s:
	case <-time.After(span):
	}
}
