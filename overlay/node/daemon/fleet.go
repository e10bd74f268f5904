//go:build linux

package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/url"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"kiln/internal/fleet"
	"kiln/internal/kube"
	"kiln/internal/layout"
	"kiln/overlay/node/upgrade"
)

// member is the node's part in a rollout: it publishes its image on its Node object, and starts the
// upgrades that are asked for there.
type member struct {
	node *upgrade.Node
	// changed is raised when the record may have changed.
	changed signal
	// upgrade carries out a request, whose AllowOlder has been checked. It records the outcome itself.
	upgrade func(fleet.Request)
	busy    atomic.Bool
}

// phasePause parts two looks at an upgrade that is under way.
const phasePause = 2 * time.Second

// attend follows the Node object until ctx ends or the connection does.
func (m *member) attend(ctx context.Context, client *kube.Client, name string, server bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	seen, ended := make(chan kube.Meta), make(chan error, 1)
	go func() {
		ended <- client.Watch(ctx, "/api/v1/nodes?fieldSelector="+url.QueryEscape("metadata.name="+name), func(change kube.Change) {
			var meta kube.Meta
			if text, err := json.Marshal(change.Object["metadata"]); err != nil || json.Unmarshal(text, &meta) != nil || change.Type == "DELETED" {
				return
			}
			select {
			case seen <- meta:
			case <-ctx.Done():
			}
		})
	}()
	var again <-chan time.Time
	for meta := (kube.Meta{}); ; {
		select {
		case err := <-ended:
			return err
		case meta = <-seen:
		case <-m.changed:
		case <-again:
		}
		if meta.Name == "" {
			continue
		}
		status, err := m.answer(ctx, client, meta, server)
		if err != nil {
			return err
		}
		if again = nil; status.Phase != "" || m.busy.Load() {
			again = time.After(phasePause)
		}
	}
}

// answer publishes the node's status, which it returns, and starts what is asked for.
func (m *member) answer(ctx context.Context, client *kube.Client, meta kube.Meta, server bool) (fleet.Status, error) {
	record, err := m.node.Record()
	if err != nil {
		return fleet.Status{}, err
	}
	status := fleet.Status{
		Format: fleet.Format, Node: m.node.Node, PublicKeys: m.node.PublicKeys, BootID: m.node.BootID,
		Trial: m.node.IsOnTrial(record), Phase: upgrade.Phase(m.node.RunDir), Answer: record.Answer,
	}
	status.Server = server
	if status.Trial {
		status.Phase = fleet.OnTrial
	} else if record.Trial != nil && record.Trial.Request != "" {
		status.Phase = cmp.Or(status.Phase, fleet.Rebooting)
	}
	text, err := json.Marshal(status)
	if err != nil {
		return status, err
	}
	wanted := kube.Meta{Labels: fleet.Labels(m.node.Image), Annotations: map[string]string{fleet.StatusAnnotation: string(text)}}
	if !contains(meta.Labels, wanted.Labels) || !contains(meta.Annotations, wanted.Annotations) {
		if err := client.SetMeta(ctx, meta.Name, wanted); err != nil {
			return status, err
		}
	}
	m.begin(meta, record, status)
	return status, nil
}

// begin starts the upgrade that the Node object asks for, unless that has been done.
func (m *member) begin(meta kube.Meta, record upgrade.Record, status fleet.Status) {
	request := fleet.Read[fleet.Request](meta.Annotations, fleet.RequestAnnotation)
	switch {
	case request == nil, request.ID == "":
	case record.Answer != nil && record.Answer.Request == request.ID, record.Trial != nil && record.Trial.Request == request.ID:
	case m.busy.CompareAndSwap(false, true):
		request.AllowOlder = request.IsPermitted(meta.Name, status)
		go func() {
			m.upgrade(*request)
			m.busy.Store(false)
			m.changed.raise()
		}()
	}
}

func contains(all, some map[string]string) bool {
	for key, value := range some {
		if all[key] != value {
			return false
		}
	}
	return true
}

// runUpgrade does the work in a process of its own, whose memory goes when it ends.
func runUpgrade(request fleet.Request) {
	args := []string{"upgrade", "--request=" + request.ID}
	if request.AllowOlder {
		args = append(args, "--allow-older")
	}
	cmd := exec.Command(layout.NodeProgram, append(args, "--", request.Reference)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		if _, reported := errors.AsType[*exec.ExitError](err); !reported {
			log.Print(err)
		}
		// A request that has got no answer, as another upgrade was running, is tried again.
		pause(context.Background(), busyPause)
	}
}
