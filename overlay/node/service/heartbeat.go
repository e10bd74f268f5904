//go:build linux

package service

import (
	"context"
	"log"
	"time"

	"kiln/internal/diag"
	"kiln/internal/kube"
	"kiln/internal/wait"
	"kiln/overlay/node/supervisor"
)

// k3s starts its NetworkPolicy controller after flannel, and has it wait for a heartbeat in the Node's Ready condition
// that is later still. If the node is Ready by then, the kubelet's next is five minutes off. Until then no policy is
// enforced, and an agent does not report that it has started.

// hurryPolicies renews that heartbeat for two minutes, from when the kubelet that is just starting has reported Ready.
func hurryPolicies(ctx context.Context, setup *supervisor.Setup) {
	const pause, renewals, k3sWaits = 10 * time.Second, 12, 15 * time.Minute
	ctx, cancel := context.WithTimeout(ctx, k3sWaits)
	defer cancel()
	for began, done := time.Now(), 0; done < renewals && ctx.Err() == nil; wait.Sleep(ctx, pause) {
		// A kubelet that has died must not seem alive.
		if !kubeletAnswers(ctx, setup.Config) {
			continue
		}
		if client, err := kube.Open(setup.Config.NodeKubeconfig()); err == nil {
			if renewed, err := client.RenewReady(ctx, NodeName(setup), began); renewed {
				done++
			} else if err != nil {
				log.Printf("cannot renew the Node's heartbeat, so network policies may wait five minutes: %s",
					diag.Printable(err.Error()))
			}
			client.Close()
		}
	}
}
