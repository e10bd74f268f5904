//go:build linux

package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"

	"kiln/internal/layout"
	"kiln/overlay/node/change"
	"kiln/overlay/node/report"
)

// controlSocket lies in a folder that only root can enter.
const (
	controlDir    = layout.RunDir + "/control"
	controlSocket = controlDir + "/socket"
)

// ApplyOptions say what may be applied that otherwise is not.
type ApplyOptions struct {
	// Force changes settings that k3s cannot take back.
	Force bool `json:"force"`
	// KeepNetwork takes the config's network with no trial.
	KeepNetwork bool `json:"keepNetwork"`
}

// request asks the loop to apply the config now, unless it has a Change.
type request struct {
	ApplyOptions
	Change *change.Request `json:"change,omitempty"`
	answer chan any
}

func listen(ctx context.Context, root string) (<-chan request, error) {
	if err := errors.Join(os.RemoveAll(root+controlDir), os.MkdirAll(root+controlDir, 0o700)); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", root+controlSocket)
	if err != nil {
		return nil, err
	}
	return accept(ctx, listener), nil
}

// accept takes requests until ctx ends.
func accept(ctx context.Context, listener net.Listener) <-chan request {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	requests := make(chan request)
	// An error such as a lack of file descriptors passes.
	go follow(ctx, "requests to apply the config", func(context.Context) error {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return err
			}
			go func() {
				defer conn.Close()
				r := request{answer: make(chan any, 1)}
				if json.NewDecoder(conn).Decode(&r) == nil {
					requests <- r
					_ = json.NewEncoder(conn).Encode(<-r.answer) // the caller may have gone
				}
			}()
		}
	})
	return requests
}

// Apply has the daemon apply the config now, and returns its report once any restart has begun.
func (m Machine) Apply(ctx context.Context, options ApplyOptions) (r report.Report, err error) {
	err = m.ask(ctx, request{ApplyOptions: options}, &r)
	return r, err
}

func (m Machine) ask(ctx context.Context, r request, answer any) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", m.Root+controlSocket)
	if errors.Is(err, fs.ErrPermission) {
		return errNeedsRoot
	} else if err != nil {
		return errNoDaemon
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := json.NewEncoder(conn).Encode(r); err != nil {
		return err
	}
	if err := json.NewDecoder(conn).Decode(answer); err != nil {
		return fmt.Errorf("kiln-node.service gave no answer: %w", err)
	}
	return nil
}
