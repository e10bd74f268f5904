package desk

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"kiln/cluster/file"
	"kiln/cluster/secrets"
	"kiln/k3s"
	"kiln/overlay/node/change"
)

// Adopt fills fresh with the tokens and host keys that the nodes have, and makes it the cluster's secrets.
// It only reads, and works on a node of any release.
func (c *Cluster) Adopt(ctx context.Context, fresh *secrets.Secrets) error {
	keys, passwords := make([][]byte, len(c.Nodes)), make([]k3s.Passwords, len(c.Nodes))
	errs := c.Each(ctx, c.Nodes, func(i int, n *Node) error {
		running, err := n.Running(ctx)
		if err != nil {
			return err
		}
		if running.NodeName != n.Name || running.Config.Role != n.Role {
			return fmt.Errorf("the machine at %s is the %s %s; make %s say so",
				n.Conn.Address, running.Config.Role, running.NodeName, c.File.At(n.Node, "name"))
		}
		if n.IsServer() {
			passwords[i] = running.Config.PasswordsInForce(func(path string) ([]byte, error) { return n.ReadFile(ctx, path) })
			if passwords[i].Own == "" {
				return errors.New("its token cannot be read; see kiln-node status there")
			}
		}
		keys[i], err = n.ReadFile(ctx, file.HostKeyFile)
		return err
	})
	var first *k3s.Passwords
	for i, n := range c.Nodes {
		if errs[i] == nil {
			errs[i] = fresh.SetHostKey(n.Name, keys[i])
		}
		if errs[i] != nil || !n.IsServer() {
			continue
		}
		if first == nil {
			first = &passwords[i]
		} else if passwords[i] != *first {
			errs[i] = errors.New("it has other tokens than the servers before it, so it may be of another cluster")
		}
	}
	if err := named(c.Nodes, errs); err != nil {
		return fmt.Errorf("%w\nnothing was adopted; list only the nodes that run, and add the others afterwards", err)
	}
	fresh.Token, fresh.AgentToken, c.Secrets = first.Own, first.Agent, fresh
	for _, n := range c.Nodes {
		_, n.Conn.HostKey = fresh.HostKey(n.Name)
	}
	return nil
}

// Rotate gives the cluster new tokens. save stores c.Secrets, which it does before any node hears of them, so
// that a rotation that was cut goes on with the same.
func (c *Cluster) Rotate(ctx context.Context, o Options, save func() error) error {
	if !c.Secrets.Rotating {
		steps, err := c.compare(ctx, o)
		if err != nil {
			return err
		}
		// A node cannot go back from new tokens, so they must be the only change.
		unfit := names(steps, func(s *step) bool { return s.err != nil || s.due() || !s.found.Running })
		if len(unfit) > 0 {
			return fmt.Errorf("every node must run k3s on the file's config, and these do not: %s; "+
				"see kiln status, then run kiln apply or kiln remove", strings.Join(unfit, ", "))
		}
		if err := c.checkSpareMember(ctx); err != nil {
			return err
		}
		c.Secrets.Token, c.Secrets.AgentToken, c.Secrets.Rotating = secrets.NewToken(), secrets.NewToken(), true
		if err := save(); err != nil {
			return err
		}
	}
	o.rotating = true
	steps, err := c.compare(ctx, o)
	if err == nil {
		err = checkPlan(steps, o)
	}
	if err != nil {
		return err
	}
	for _, s := range steps {
		if s.Node == c.Servers()[0] {
			o.Progress.Printf("%s: rotating the tokens", s.Name)
			if _, err := exchange(ctx, s.Conn, s.request(change.Rotate, o)); err != nil {
				return fmt.Errorf("%s: %w; run this again", s.Name, err)
			}
		}
	}
	if err := carryOut(ctx, steps, o); err != nil {
		return err
	}
	if missed := names(steps, func(s *step) bool { return s.err != nil }); len(missed) > 0 {
		return fmt.Errorf("%s gave no answer; run this again when all do", strings.Join(missed, ", "))
	}
	c.Secrets.Rotating = false
	return save()
}

// checkSpareMember refuses two members of etcd. While the first restarts, the second lacks a quorum and may end.
// It cannot start on its old token, and the first would wait for it.
func (c *Cluster) checkSpareMember(ctx context.Context) error {
	servers := c.Servers()
	if len(servers) != 2 {
		return nil
	}
	running, err := servers[0].Running(ctx)
	if err == nil && running.Config.Datastore() == k3s.Etcd {
		return errors.New("a rotation could stop both of etcd's two members; first add a third server, or remove one")
	}
	return err
}
