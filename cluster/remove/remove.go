// Package remove takes a node out of its cluster, dead or alive. It asks kiln-node only for its status, and so
// works on a node of any release.
package remove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"kiln/cluster/desk"
	"kiln/cluster/remote"
	"kiln/cluster/rollout"
	"kiln/internal/progress"
	"kiln/k3s"
	"kiln/overlay/node/change"
)

// settleTime allows for the election of a new leader, in etcd and among the controllers.
const settleTime = 3 * time.Minute

// removal is what has been found out about the node.
type removal struct {
	*rollout.Run
	name string
	// machine is nil if the file does not list the node, and object if the cluster has no Node for it.
	machine *desk.Node
	object  *corev1.Node
	// etcd is nil if the cluster has another datastore. leaving are the node's members, and staying the others
	// that are up and vote.
	etcd             *etcd
	leaving, staying []member
}

// Do takes out the node of that name, which need not be in the file any more. It can be run again.
func Do(ctx context.Context, c *desk.Cluster, name string, limits rollout.Limits, p *progress.Reporter) error {
	limits.NodeTimeout = settleTime
	r := &removal{Run: &rollout.Run{Limits: limits, Poll: time.Second, Progress: p}, name: strings.ToLower(name)}
	nodes, unlisted := c.Select(name)
	if unlisted == nil {
		r.machine = nodes[0]
	}
	others := slices.DeleteFunc(c.Servers(), func(n *desk.Node) bool { return n == r.machine })
	if len(others) == 0 {
		return fmt.Errorf("%s is the only server; to replace it, flash a machine as %[1]s and run kiln restore", r.name)
	}
	server, _, err := c.Server(ctx, others, false)
	if err != nil {
		return err
	}
	if err := r.lookUp(ctx, server); err != nil {
		return fmt.Errorf("%w\nnothing was changed", err)
	}
	if unlisted != nil && r.object == nil && len(r.leaving) == 0 {
		return errors.Join(unlisted, errors.New("nor does the cluster know it"))
	}
	alive, err := r.isAlive(ctx, c)
	if err != nil {
		return err
	}
	if alive {
		err = r.retire(ctx)
	} else {
		err = r.leaveEtcd(ctx)
	}
	if err == nil {
		err = r.forget(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w\nmend the cause, and run this again", r.name, err)
	}
	p.Printf("%s has left the cluster; flash its replacement with --node %[1]s, or take it out of %s", r.name, c.File.Path)
	return nil
}

func (r *removal) lookUp(ctx context.Context, server *desk.Node) error {
	running, err := server.Running(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", server.Name, err)
	}
	r.Distribution = running.Config.Distribution()
	if running.Config.Datastore() == k3s.Etcd {
		if r.etcd, err = openEtcd(ctx, server, running.Config); err != nil {
			return err
		}
		members, err := r.etcd.survey(ctx)
		if err != nil {
			return err
		}
		r.leaving = slices.DeleteFunc(slices.Clone(members), func(m member) bool { return !r.isOwn(m) })
		r.staying = slices.DeleteFunc(slices.Clone(members), func(m member) bool {
			return r.isOwn(m) || !m.up || m.IsLearner
		})
		if err := checkQuorum(members, r.isOwn); err != nil {
			return err
		}
	}
	kubeconfig, err := server.Kubeconfig(ctx, r.Distribution, server.Name, "")
	if err != nil {
		return err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return err
	}
	config.Dial, config.Timeout = server.Conn.Dial, 30*time.Second
	if r.Client, err = rollout.NewClient(config); err != nil {
		return err
	}
	if r.object, err = r.Client.CoreV1().Nodes().Get(ctx, r.name, metav1.GetOptions{}); err != nil {
		r.object = nil
	}
	return unlessGone(err)
}

// isOwn goes by the address for a member that has never started, and so has no name.
func (r *removal) isOwn(m member) bool {
	if m.Name == "" && r.machine != nil {
		return m.isAt(r.machine.Address.Addr().String())
	}
	return k3s.MemberNode(m.Name) == r.name
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (r *removal) isReady() bool {
	return r.object != nil && slices.ContainsFunc(r.object.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// isAlive reports whether the machine that is in the cluster answers. Its replacement, which has the same
// name and host key, may already be waiting there, and is left alone.
func (r *removal) isAlive(ctx context.Context, c *desk.Cluster) (bool, error) {
	var id []byte
	err := errors.New("it is not in " + c.File.Path)
	if r.machine != nil {
		err = c.Each(ctx, []*desk.Node{r.machine}, func(_ int, n *desk.Node) (err error) {
			id, err = n.ReadFile(ctx, "/etc/machine-id")
			return err
		})[0]
	}
	inEtcd := slices.ContainsFunc(r.leaving, func(m member) bool { return m.up })
	switch {
	case err == nil:
		return inEtcd || r.object != nil && r.object.Status.NodeInfo.MachineID == strings.TrimSpace(string(id)), nil
	case inEtcd || r.isReady() && len(r.leaving) == 0:
		// It would join again at its next start.
		return false, fmt.Errorf("%s still runs, but cannot be stopped: %w\nlet ssh reach it, "+
			"or switch it off and run this again in a minute", r.name, err)
	}
	return false, ctx.Err()
}

// retire drains the node, and stops k3s there for good.
func (r *removal) retire(ctx context.Context) error {
	if r.isReady() {
		if err := r.Evacuate(ctx, r.name); err != nil {
			return err
		}
	}
	// To remove the leader would stall the API for so long that the other servers lose their leases, and end.
	if slices.ContainsFunc(r.leaving, func(m member) bool { return m.up && !m.IsLearner }) {
		own := &etcd{r.machine, r.etcd.tls}
		if err := r.Retry(ctx, func(ctx context.Context) error { return own.resign(ctx, r.staying[0]) }); err != nil {
			return err
		}
	}
	// k3s stops only after it has left, as a cluster of two would have no quorum to let it go.
	if err := r.leaveEtcd(ctx); err != nil {
		return err
	}
	r.Progress.Printf("%s: stopping k3s and its pods", r.name)
	script := fmt.Sprintf("touch %s; sync %[1]s; systemctl stop %s kiln-pods", change.RemovedFile, r.Distribution.Unit)
	if err := r.machine.Conn.Run(ctx, remote.Command{Script: script}); err != nil || r.etcd == nil {
		return err
	}
	// A member that finds itself removed restarts and joins anew, and may have been quicker.
	return r.Retry(ctx, func(ctx context.Context) error { return r.etcd.remove(ctx, r.isOwn) })
}

// leaveEtcd goes by the members' IDs, as a replacement may join under the name as soon as that is free.
func (r *removal) leaveEtcd(ctx context.Context) error {
	if len(r.leaving) == 0 {
		return nil
	}
	r.Progress.Printf("%s: leaving etcd", r.name)
	return r.Retry(ctx, func(ctx context.Context) error {
		return r.etcd.remove(ctx, func(m member) bool {
			return slices.ContainsFunc(r.leaving, func(own member) bool { return own.ID == m.ID })
		})
	})
}

// forget deletes the Node, and then the password that keeps another machine from taking its name.
func (r *removal) forget(ctx context.Context) error {
	r.Progress.Printf("%s: deleting its Node and its password", r.name)
	core := r.Client.CoreV1()
	return r.Retry(ctx, func(ctx context.Context) error {
		object, err := core.Nodes().Get(ctx, r.name, metav1.GetOptions{})
		if err == nil && r.object != nil && object.UID == r.object.UID {
			err = unlessGone(core.Nodes().Delete(ctx, r.name, *metav1.NewPreconditionDeleteOptions(string(object.UID))))
			return errors.Join(err, fmt.Errorf("its Node waits for the finalizers %q", object.Finalizers))
		} else if !apierrors.IsNotFound(err) {
			return err // nil if the replacement has joined, whose password this now is
		}
		return unlessGone(core.RESTClient().Delete().AbsPath(r.Distribution.PasswordSecret(r.name)).Do(ctx).Error())
	})
}
