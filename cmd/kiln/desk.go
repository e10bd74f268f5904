package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"kiln/cluster/desk"
	"kiln/cluster/file"
	"kiln/cluster/remove"
	"kiln/cluster/rollout"
	"kiln/cluster/secrets"
	"kiln/internal/cli"
	"kiln/internal/progress"
)

// deskFlags name a cluster and the way to its nodes.
type deskFlags struct {
	clusterFlags
	sshConfig string
}

func (f *deskFlags) add(cmd *cobra.Command) {
	f.clusterFlags.add(cmd)
	cmd.Flags().StringVar(&f.sshConfig, "ssh-config", "", "the `FILE` that ssh reads in place of your own")
}

// open writes nothing, and connects to nothing yet.
func (f *deskFlags) open(cmd *cobra.Command) (*desk.Cluster, *secrets.Keyring, error) {
	c, keys, err := f.load(cmd)
	if err != nil {
		return nil, nil, err
	}
	kept, err := c.OpenSecrets(keys)
	if errors.Is(err, file.ErrNoSecrets) {
		return nil, nil, fmt.Errorf("%w, and `kiln apply --adopt` takes those of one that runs", err)
	} else if err != nil {
		return nil, nil, err
	}
	cluster, err := desk.Open(cmd.Context(), c, kept, f.sshConfig)
	return cluster, keys, err
}

// adopt is open for a cluster that may have no secrets yet. It then reads them from the nodes.
func (f *deskFlags) adopt(cmd *cobra.Command, save bool) (*desk.Cluster, *secrets.Keyring, error) {
	c, keys, err := f.load(cmd)
	if err != nil {
		return nil, nil, err
	}
	kept, err := c.OpenSecrets(keys)
	if err != nil && !errors.Is(err, file.ErrNoSecrets) {
		return nil, nil, err
	}
	if kept != nil {
		progress.New(cmd.ErrOrStderr()).Warnf("%s exists, so nothing is adopted; if no real node was set up with it, "+
			"delete it and the cluster file's secrets line, and run this again", c.SecretsPath())
	}
	cluster, err := desk.Open(cmd.Context(), c, kept, f.sshConfig)
	if err != nil || kept != nil {
		return cluster, keys, err
	}
	if kept, err = c.NewSecrets(keys); err == nil {
		err = cluster.Adopt(cmd.Context(), kept)
	}
	if err == nil && save {
		if err = c.SaveSecrets(kept, keys); err == nil {
			cmd.PrintErrln("wrote the nodes' tokens and host keys to", c.SecretsPath())
		}
	}
	return cluster, keys, err
}

// addPace adds the flags of a command that changes node after node, and has o write to cmd's streams.
func addPace(cmd *cobra.Command, o *desk.Options) {
	cmd.Flags().IntVar(&o.Parallel, "parallel", desk.DefaultParallel, "change `N` agents at once")
	cmd.Flags().DurationVar(&o.Timeout, "node-timeout", desk.DefaultTimeout, "how long to wait for one node")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if o.Parallel < 1 || o.Timeout <= 0 {
			return cli.Usagef("--parallel and --node-timeout must be above 0")
		}
		o.Poll, o.Plan, o.Progress = desk.DefaultPoll, cmd.OutOrStdout(), progress.New(cmd.ErrOrStderr())
		return nil
	}
}

func newApplyCommand() *cobra.Command {
	var f deskFlags
	var o desk.Options
	var adopt bool
	cmd := &cobra.Command{
		Use:   "apply [NODE...]",
		Short: "Bring nodes' configs to the cluster file's",
		Long: `Show what differs on each node, with secrets masked, and apply it: servers one at a time, then agents.
A node keeps its new config only if it does well on it and still lets you in. The command stops at the
first node that goes back. After an interruption, run it again.`,
		Example: `  kiln apply --dry-run
  kiln apply a1 a2`,
		RunE: func(cmd *cobra.Command, args []string) error {
			open := f.open
			if adopt {
				open = func(cmd *cobra.Command) (*desk.Cluster, *secrets.Keyring, error) { return f.adopt(cmd, !o.DryRun) }
			}
			c, keys, err := open(cmd)
			if err == nil && !o.DryRun {
				// The owners may have changed.
				_, _, err = c.File.EnsureSecrets(keys)
			}
			if err != nil {
				return err
			}
			o.Names = args
			return c.Apply(cmd.Context(), o)
		},
	}
	f.add(cmd)
	addPace(cmd, &o)
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "show the differences, and change nothing")
	cmd.Flags().BoolVar(&o.Force, "force", false, "also change what k3s cannot take back; a node may not recover")
	cmd.Flags().BoolVar(&adopt, "adopt", false, "take the secrets from nodes that were set up without a cluster file")
	return cmd
}

func newRotateCommand() *cobra.Command {
	var f deskFlags
	var o desk.Options
	cmd := &cobra.Command{
		Use:   "rotate",
		Short: "Give a cluster new tokens",
		Long: `Make new tokens for servers and agents, store them with the secrets, and restart k3s on them: servers one at a
time, then agents. After an interruption, run it again.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, keys, err := f.open(cmd)
			if err == nil {
				err = c.Rotate(cmd.Context(), o, func() error { return c.File.SaveSecrets(c.Secrets, keys) })
			}
			if err == nil {
				o.Progress.Printf("commit %s, and run kiln backup: older backups need the old tokens", c.File.SecretsPath())
			}
			return err
		},
	}
	f.add(cmd)
	addPace(cmd, &o)
	return cmd
}

func newStatusCommand() *cobra.Command {
	var f deskFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [NODE...]",
		Short: "Show the health of a cluster's nodes",
		RunE: func(cmd *cobra.Command, args []string) error {
			c, _, err := f.open(cmd)
			if err != nil {
				return err
			}
			nodes, err := c.Select(args...)
			if err != nil {
				return err
			}
			switch status := c.Status(cmd.Context(), nodes); {
			case cmd.Context().Err() != nil:
				return cmd.Context().Err()
			case asJSON:
				return cli.PrintJSON(cmd.OutOrStdout(), status)
			default:
				return status.Print(cmd.OutOrStdout())
			}
		},
	}
	f.add(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func newKubeconfigCommand() *cobra.Command {
	var f deskFlags
	cmd := &cobra.Command{
		Use:     "kubeconfig",
		Short:   "Print the admin's kubeconfig",
		Long:    "Print the admin's kubeconfig. It leads to the virtual IP, or else to a server that answers.",
		Example: "  kiln kubeconfig > kubeconfig",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, _, err := f.open(cmd)
			if err != nil {
				return err
			}
			text, err := c.Kubeconfig(cmd.Context())
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
	f.add(cmd)
	return cmd
}

func newRemoveCommand() *cobra.Command {
	var f deskFlags
	var limits rollout.Limits
	cmd := &cobra.Command{
		Use:   "remove NODE",
		Short: "Take a node out of a cluster, dead or alive",
		Long: `Drain a node and stop k3s on it, if it runs. Then clear its Node, its password and its membership of etcd, so
that another machine can join under its name. It erases no disk, and refuses to break etcd's quorum.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if limits.DrainTimeout <= 0 {
				return cli.Usagef("--drain-timeout must be above 0")
			}
			c, _, err := f.open(cmd)
			if err != nil {
				return err
			}
			return remove.Do(cmd.Context(), c, args[0], limits, progress.New(cmd.ErrOrStderr()))
		},
	}
	f.add(cmd)
	addDrainFlags(cmd, &limits)
	return cmd
}
