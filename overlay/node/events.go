//go:build linux

package node

import (
	"context"
	"errors"
	"log"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"kiln/internal/wait"
)

// follow keeps a source of events running until ctx ends. Events spare the loop from polling at rest.
func follow(ctx context.Context, what string, source func(context.Context) error) {
	for logged := ""; ctx.Err() == nil; wait.Sleep(ctx, busyPause) {
		if err := source(ctx); ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			log.Printf("cannot follow %s, so changes may show late: %v", what, err)
		}
	}
}

// onAddressChange raises s whenever a link gains or loses an address.
func onAddressChange(ctx context.Context, s wait.Signal) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	return onRead(ctx, s, fd, unix.ENOBUFS, func() error {
		return unix.Bind(fd, &unix.SockaddrNetlink{Groups: unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
	})
}

// onClockSet raises s whenever the wall clock is set, by a timer that never runs out.
func onClockSet(ctx context.Context, s wait.Signal) error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return err
	}
	return onRead(ctx, s, fd, unix.ECANCELED, func() error {
		never := unix.ItimerSpec{Value: unix.NsecToTimespec(math.MaxInt64)}
		return unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, &never, nil)
	})
}

// onRead takes over fd, and raises s for each read that succeeds or fails with the error news.
func onRead(ctx context.Context, s wait.Signal, fd int, news unix.Errno, subscribe func() error) error {
	file := os.NewFile(uintptr(fd), "events")
	defer file.Close()
	if err := subscribe(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	// The first raise covers what happened before the subscription.
	for buffer := make([]byte, 8); ; {
		s.Raise()
		if _, err := file.Read(buffer); err != nil && !errors.Is(err, news) {
			return err
		}
	}
}
