//go:build linux

package upgrade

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
	"kiln/internal/wait"
)

// Member is the node's part in a rollout: it publishes its image on its Node object, and starts the
// upgrades that are asked for there.
type Member struct {
	*Node
	// busy is set while a request is carried out. wake is raised after that, and when the Node object changes.
	busy atomic.Bool
	wake wait.Signal
}

// NewMember returns a node's part in rollouts.
func NewMember(n *Node) *Member { return &Member{Node: n, wake: wait.NewSignal()} }

// phasePause parts two looks at an upgrade that is under way.
const phasePause = 2 * time.Second

// Follow watches the Node object until ctx ends or the connection does.
func (m *Member) Follow(ctx context.Context, client *kube.Client, name string, server bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var latest atomic.Pointer[kube.Meta]
	lost := make(chan error, 1)
	own := "/api/v1/nodes?fieldSelector=" + url.QueryEscape("metadata.name="+name)
	go func() {
		lost <- client.Watch(ctx, own, func(change kube.Change) {
			var meta kube.Meta
			text, err := json.Marshal(change.Object["metadata"])
			if err == nil && json.Unmarshal(text, &meta) == nil && change.Type != "DELETED" {
				latest.Store(&meta)
				m.wake.Raise()
			}
		})
	}()
	var again <-chan time.Time
	for {
		select {
		case err := <-lost:
			return err
		case <-m.wake:
		case <-again:
		}
		if latest.Load() == nil {
			continue
		}
		status, err := m.publish(ctx, client, *latest.Load(), server)
		if err != nil {
			return err
		}
		if again = nil; status.Phase != "" || m.busy.Load() {
			again = time.After(phasePause)
		}
	}
}

// publish puts the node's status, which it returns, on the Node object, and starts what is asked for.
func (m *Member) publish(ctx context.Context, client *kube.Client, meta kube.Meta, server bool) (fleet.Status, error) {
	// An upgrade that ends after this look may be missing from the record, and must not be begun again.
	idle := !m.busy.Load()
	record, err := m.Record()
	if err != nil {
		return fleet.Status{}, err
	}
	status := fleet.Status{
		Format: fleet.Format, Node: m.Node.Node, PublicKeys: m.PublicKeys, BootID: m.BootID,
		Trial: m.IsOnTrial(record), Phase: Phase(m.RunDir), Answer: record.Answer,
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
	wanted := kube.Meta{
		Labels:      fleet.Labels(m.Image),
		Annotations: map[string]string{fleet.StatusAnnotation: string(text)},
	}
	if !contains(meta.Labels, wanted.Labels) || !contains(meta.Annotations, wanted.Annotations) {
		if err := client.SetMeta(ctx, meta.Name, wanted); err != nil {
			return status, err
		}
	}
	if idle {
		m.begin(meta, record, status)
	}
	return status, nil
}

// begin starts the upgrade that the Node object asks for, unless that has been done.
func (m *Member) begin(meta kube.Meta, record Record, status fleet.Status) {
	request := fleet.Read[fleet.Request](meta.Annotations, fleet.RequestAnnotation)
	switch {
	case request == nil, request.ID == "":
	case record.Answer != nil && record.Answer.Request == request.ID:
	case record.Trial != nil && record.Trial.Request == request.ID:
	case m.busy.CompareAndSwap(false, true):
		request.AllowOlder = request.IsPermitted(meta.Name, status)
		go func() {
			m.run(*request)
			m.busy.Store(false)
			m.wake.Raise()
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
		time.Sleep(retryPause)
	}
}
