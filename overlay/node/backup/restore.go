//go:build linux

package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/cenkalti/backoff/v5"

	"kiln/internal/backup"
	"kiln/internal/kube"
	"kiln/internal/store"
	"kiln/internal/update"
	"kiln/internal/wait"
	"kiln/k3s"
)

// startTime is how long k3s may take to come up on a slow board, or to join.
const startTime = 10 * time.Minute

// Check reads a whole backup, and says why this node cannot restore it.
func (n *Node) Check(r io.Reader, keys []age.Identity) (backup.Description, error) {
	return n.check(r, keys, nil)
}

func (n *Node) check(r io.Reader, keys []age.Identity, take backup.Taker) (d backup.Description, err error) {
	if err := cmp.Or(n.holdsDatastore(), n.movable()); err != nil {
		return d, err
	}
	defer n.Progress.Start("checking the backup", 0).End()
	if d, err = backup.Read(r, keys, take); err != nil {
		return d, err
	}
	return d, n.admits(d)
}

// admits returns every reason why k3s would not start on a backup, or would misread it.
func (n *Node) admits(d backup.Description) error {
	server, agent, err := n.Config.Passwords(n.read)
	if err != nil {
		return err
	}
	var errs []error
	refuse := func(format string, args ...any) { errs = append(errs, fmt.Errorf(format, args...)) }
	if name := string(n.Config.Distribution().Name); d.Distribution != name || update.MinorStep(d.Version, n.Version) < 0 {
		refuse("the backup is of %s %s, which %s %s cannot open; move the node to an image with that version first",
			d.Distribution, d.Version, name, n.Version)
	}
	if d.Datastore == string(k3s.SQLite) && n.Config.Datastore() != k3s.SQLite {
		refuse("the backup is of SQLite, and this server's config asks for etcd; restore it on a lone server")
	}
	_, theirs := k3s.SplitToken(d.Token)
	_, theirAgents := k3s.SplitToken(d.AgentToken)
	// k3s keeps the agents' token in the datastore too, and stops at a second start if that differs.
	if cmp.Or(server, theirs) != theirs || cmp.Or(agent, theirs) != theirAgents {
		refuse("the backup was made with other tokens than this node's config has; " +
			"put those of that time, which its backup.json holds, back in the config")
	}
	own := n.Config.DatastoreSettings()
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if value, known := d.Settings[name]; known && value != own[name] {
			refuse("the backup has %s: %s, and this node %s; change the config, and run kiln-node apply --force",
				name, value, own[name])
		}
	}
	return errors.Join(errs...)
}

// Request says what to restore.
type Request struct {
	Backup io.Reader
	Keys   []age.Identity
	// Admit names other nodes, which may have lost their passwords along with their disks.
	Admit []string
	// Confirm is asked once the whole backup has been checked.
	Confirm func(backup.Description) error
}

// Restore makes this node the only server of the cluster in a backup, and waits until k3s is up.
func (n *Node) Restore(ctx context.Context, r Request) error {
	var d backup.Description
	prepare := func() (err error) {
		if d, err = n.check(r.Backup, r.Keys, n.receive); err != nil {
			return err
		}
		token := within(incoming, n.Config.ServerTokenFile())
		if err := store.Write(n.Root+token, []byte(d.Token+"\n"), 0o600); err != nil {
			return err
		}
		n.did("unpack")
		return r.Confirm(d)
	}
	err := n.replace(ctx, incoming, prepare, func() error {
		if d.Datastore == string(k3s.Etcd) {
			return n.restoreEtcd(ctx, d.Token)
		}
		return nil
	})
	if err == nil && n.Config.ServesAPI() {
		n.admit(ctx, append(r.Admit, n.Name))
	}
	return err
}

func (n *Node) receive(name string, size int64, content io.Reader) error {
	dir := path.Join(n.Root+n.Config.DatastoreDir(), incoming)
	if err := store.MakePrivateDir(n.Root + n.Config.ServerDir()); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if name == backup.EtcdSnapshot {
		size *= 3 // k3s copies it, and then compacts the copy
	}
	if err := needRoom(dir, size); err != nil {
		return err
	}
	file, err := os.OpenFile(path.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close())
}

// CanRejoin says why the node cannot.
func (n *Node) CanRejoin() error {
	if !n.Config.Joins() {
		return errors.New("this server's config names no server to join, so it would start a new cluster; " +
			"give it the URL of the restored one first")
	}
	return n.movable()
}

// Rejoin sets aside what ties the node to its cluster, and waits until it has joined as its config says.
func (n *Node) Rejoin(ctx context.Context, confirm func() error) error {
	if err := n.CanRejoin(); err != nil {
		return err
	}
	return n.replace(ctx, incoming, confirm, func() error { return nil })
}

// Undo puts back what a restore or a rejoin has kept under a name.
func (n *Node) Undo(ctx context.Context, name string, confirm func() error) error {
	return n.replace(ctx, name, func() error {
		kept := n.kept()
		if !slices.Contains(kept, name) {
			return fmt.Errorf("nothing is kept as %s; this node has %s", name, cmp.Or(strings.Join(kept, ", "), "none"))
		}
		return confirm()
	}, func() error { return nil })
}

// kept returns the names under which files have been set aside.
func (n *Node) kept() (names []string) {
	for _, file := range n.clusterFiles() {
		beside, _ := store.Names(n.Root + path.Dir(file)) // what cannot be listed cannot be put back
		for _, name := range beside {
			if strings.HasPrefix(name, keptPrefix) && n.exists(within(name, file)) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// replace calls prepare while k3s runs, swaps the cluster's files, and starts k3s whatever has come of that.
func (n *Node) replace(ctx context.Context, source string, prepare, finish func() error) error {
	unlock, err := n.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := cmp.Or(n.settle(), n.movable()); err != nil {
		return err
	}
	if err := n.removeAll(n.folders(incoming)); err != nil {
		return err
	}
	if err := cmp.Or(prepare(), ctx.Err()); err != nil {
		return errors.Join(err, n.removeAll(n.folders(incoming)))
	}
	kept, err := n.swap(ctx, source, finish)
	unlock()
	n.Progress.Printf("starting k3s")
	started := n.systemctl(context.WithoutCancel(ctx), "start", "--no-block", n.Config.Distribution().Unit)
	if kept == "" {
		return errors.Join(fmt.Errorf("%w; the node's data is as it was", err), started)
	}
	if err := errors.Join(err, started); err != nil {
		return err
	}
	if slices.Contains(n.kept(), kept) {
		n.Progress.Printf("to put back what the node held: kiln-node restore --undo %s", kept)
	}
	return n.awaitK3s(ctx)
}

func (n *Node) awaitK3s(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTime)
	defer cancel()
	defer n.Progress.Start("waiting for k3s", 0).End()
	for ; ctx.Err() == nil; wait.Sleep(ctx, 500*time.Millisecond) {
		if n.Active(ctx) {
			return nil
		}
	}
	return fmt.Errorf("k3s is not up after %d minutes; kiln-node status says why", startTime/time.Minute)
}

// admit has the cluster forget the passwords of nodes, and take those that they show next. Unlike the
// deletion of a Node, that keeps its labels and its pods.
func (n *Node) admit(ctx context.Context, nodes []string) {
	d := n.Config.Distribution()
	_, err := backoff.Retry(ctx, func() (none struct{}, _ error) {
		kubeconfig, err := n.read(d.Kubeconfig())
		if err != nil {
			return none, err
		}
		client, err := kube.Parse(d.Kubeconfig(), kubeconfig, n.Dial)
		if err != nil {
			return none, err
		}
		defer client.Close()
		for ; len(nodes) > 0; nodes = nodes[1:] {
			if err := client.Delete(ctx, d.PasswordSecret(nodes[0])); err != nil && !kube.IsNotFound(err) {
				return none, err
			}
		}
		return none, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(time.Minute))
	if err != nil {
		n.Progress.Warnf("cannot clear the old password of %s, which a new disk does not have: %v", nodes[0], err)
	}
}
