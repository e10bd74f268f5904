package image

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"kiln/cluster/rollout"
	"kiln/image/input/oci"
	"kiln/internal/progress"
	"kiln/internal/update"
)

// Defaults of RolloutOptions.
const (
	DefaultDrainTimeout = 10 * time.Minute
	DefaultNodeTimeout  = time.Hour
)

// RolloutOptions say which cluster to take to which image.
type RolloutOptions struct {
	// Reference is what Push has stored.
	Reference string
	// Spec may name the key, and a mirror through which this machine reaches the registry. It need not exist.
	Spec string
	// Key replaces the spec's private key, which is needed for an image that is not a later one.
	Key string
	// Kubeconfig and Context default as for kubectl.
	Kubeconfig, Context string
	// Selector picks nodes by their labels.
	Selector string
	// Parallel is how many agents are upgraded at once. Servers go one by one.
	Parallel           int
	DryRun, AllowOlder bool
	// Force and DeleteEmptyDirData are as for kubectl drain.
	Force, DeleteEmptyDirData bool
	DrainTimeout, NodeTimeout time.Duration
	// Plan receives the plan.
	Plan, Progress io.Writer
}

// Rollout upgrades a cluster's nodes. Run again, it goes on where it was interrupted.
func Rollout(ctx context.Context, o RolloutOptions) (err error) {
	run := &rollout.Run{
		Selector: o.Selector, Parallel: max(o.Parallel, 1), Force: o.Force, DeleteEmptyDirData: o.DeleteEmptyDirData,
		DrainTimeout: cmp.Or(o.DrainTimeout, DefaultDrainTimeout), Timeout: cmp.Or(o.NodeTimeout, DefaultNodeTimeout),
		Poll: 5 * time.Second, Progress: progress.New(o.Progress),
	}
	if run.Client, err = connect(o.Kubeconfig, o.Context); err != nil {
		return fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	if run.Target, err = findTarget(ctx, o); err != nil {
		return fmt.Errorf("cannot read %s: %w", o.Reference, err)
	}
	out := cmp.Or(o.Plan, io.Discard)
	if !o.DryRun {
		return run.Do(ctx, out)
	}
	plan, err := run.Plan(ctx)
	if err != nil {
		return err
	}
	return errors.Join(plan.Print(out), plan.Err())
}

func connect(kubeconfig, name string) (kubernetes.Interface, error) {
	// client-go logs what it goes on to retry, or returns as an error.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: name}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("there is none; set KUBECONFIG, or pass --kubeconfig")
	} else if err != nil {
		return nil, err
	}
	config.QPS, config.Burst, config.UserAgent = 50, 100, "kiln"
	return kubernetes.NewForConfig(config)
}

func findTarget(ctx context.Context, o RolloutOptions) (target rollout.Target, _ error) {
	ref, err := update.ParseReference(o.Reference)
	if err != nil {
		return target, err
	}
	s, err := optionalSpec(o.Spec, false)
	if err != nil {
		return target, err
	}
	source, err := (&oci.Store{Mirrors: s.Mirrors}).Updates(ctx, o.Reference)
	if err != nil {
		return target, err
	}
	catalog, err := update.Open(ctx, source)
	if err != nil {
		return target, err
	}
	target = rollout.Target{Reference: ref.Context().Digest(catalog.Digest.String()).Name(), AllowOlder: o.AllowOlder}
	target.Key = sync.OnceValues(func() (ed25519.PrivateKey, error) { return loadKey(o.Key, s) })
	for _, board := range catalog.Boards() {
		u, err := catalog.Get(ctx, board)
		if err != nil {
			return target, err
		}
		target.Updates = append(target.Updates, u)
	}
	return target, nil
}
