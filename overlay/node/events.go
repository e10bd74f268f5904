//go:build linux

package node

import (
	"context"
	"encoding/binary"
	"errors"
	"log"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"kiln/internal/wait"
	"kiln/overlay/node/vip"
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

// onAddressChange raises s whenever a link other than loopback gains or loses an address.
func onAddressChange(ctx context.Context, s wait.Signal) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	return onRead(ctx, s, fd, unix.ENOBUFS, func() error {
		// Each renewal of the virtual IP is an event, and each step of the loop renews it.
		return errors.Join(ignoreLink(fd, vip.LinkIndex),
			unix.Bind(fd, &unix.SockaddrNetlink{Groups: unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR}))
	})
}

// ignoreLink has the kernel drop the messages about one link's addresses.
func ignoreLink(fd int, index uint32) error {
	// A filter reads in network order what netlink writes in the machine's.
	swapped := binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, index))
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: unix.SizeofNlMsghdr + 4}, // ifa_index
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: swapped, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: math.MaxUint32},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program)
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
