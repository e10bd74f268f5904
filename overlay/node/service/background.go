//go:build linux

package service

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"kiln/internal/diag"
	"kiln/internal/kube"
	"kiln/internal/wait"
	"kiln/k3s"
	"kiln/overlay/node/addons"
	"kiln/overlay/node/addons/manifests"
	"kiln/overlay/node/addons/status"
	"kiln/overlay/node/preload"
	"kiln/overlay/node/supervisor"
)

// findings is what the work around k3s has to report.
type findings struct {
	lock                    sync.Mutex
	prepared, moved, labels diag.List
	addons                  []status.Addon
}

func (k *K3s) set(change func(*findings)) {
	k.lock.Lock()
	change(&k.findings)
	k.lock.Unlock()
	k.Changed()
}

// Findings returns the states of the addons, and the faults met since k3s was last started.
func (k *K3s) Findings() ([]status.Addon, diag.List) {
	k.lock.Lock()
	defer k.lock.Unlock()
	return k.addons, slices.Concat(k.prepared, k.moved, k.labels)
}

// startBackground does the work that needs a running k3s, until it is stopped.
func (k *K3s) startBackground(ctx context.Context, setup *supervisor.Setup) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	config, name := k.manifestsConfig(setup), NodeName(setup)
	var group sync.WaitGroup
	withClient := func(what string, work func(*kube.Client) error) {
		group.Go(func() {
			retry(ctx, what, func() error {
				client, err := kube.Open(setup.Config.NodeKubeconfig())
				if err != nil {
					return err
				}
				defer client.Close()
				return work(client)
			})
		})
	}
	if setup.Config.ServesAPI() {
		group.Go(func() {
			retry(ctx, "look after hand-placed manifests", func() error {
				return manifests.Protect(ctx, config, func(moved diag.List) {
					log.Print(moved)
					k.set(func(f *findings) { f.moved = moved })
				})
			})
		})
		withClient("watch the addons", func(client *kube.Client) error {
			return addons.Watch(ctx, config, name, client, func(states []status.Addon) {
				k.set(func(f *findings) { f.addons = states })
			})
		})
	}
	if setup.Config.RunsKubelet() {
		// What a trial writes to the cluster may be thrown away, so nothing is recorded as done.
		if !k.Hold {
			withClient("update the node's labels and taints", func(client *kube.Client) error {
				return k.updateLabels(ctx, client, name, setup.Config)
			})
		}
		withClient("follow the Node object", func(client *kube.Client) error {
			for logged := ""; ctx.Err() == nil; {
				// The pause does not grow: an agent outlasts its server's reboot, and a rollout then needs it.
				err := k.FollowNode(ctx, client, name, setup.Config.Role == k3s.Server)
				if fault := fmt.Sprint(err); err != nil && ctx.Err() == nil && fault != logged {
					log.Printf("cannot follow the Node object: %s", diag.Printable(fault))
					logged = fault
				}
				wait.Sleep(ctx, rejoinPause)
			}
			return nil
		})
		withClient("pin the preloaded images", func(*kube.Client) error {
			// The kubelet starts only after the images have been imported.
			if !kubeletAnswers(ctx, setup.Config) {
				return errNotYet
			}
			return preload.Pin(ctx, preload.Config{Image: config.Image, K3s: config.K3s, Hold: config.Hold})
		})
	}
	return func() {
		cancel()
		group.Wait()
	}
}

const rejoinPause = 10 * time.Second

var errNotYet = errors.New("not yet")

func (k *K3s) updateLabels(ctx context.Context, client *kube.Client, name string, config *k3s.Config) error {
	advice, err := syncLabels(ctx, "", client, name, config)
	k.set(func(f *findings) { f.labels = advice })
	if len(advice) > 0 || kube.IsNotFound(err) {
		return errNotYet
	}
	return err
}

// retry repeats work, ever more rarely, until it succeeds or ctx ends.
func retry(ctx context.Context, what string, work func() error) {
	pace := backoff.NewExponentialBackOff()
	pace.InitialInterval, pace.MaxInterval = 2*time.Second, 5*time.Minute
	// The only failure is the end of ctx.
	_, _ = backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, work() },
		backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, _ time.Duration) {
			if !errors.Is(err, errNotYet) {
				log.Printf("cannot %s yet: %s", what, diag.Printable(err.Error()))
			}
		}))
}
