//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"kiln/internal/backup"
	"kiln/internal/cli"
	"kiln/internal/diag"
	"kiln/overlay/node"
	nodebackup "kiln/overlay/node/backup"
)

func backupCommands(m node.Machine) []*cobra.Command {
	return []*cobra.Command{backupCommand(m), restoreCommand(m), rejoinCommand(m), {
		Use: "scheduled-backup", Short: "Make the backup that is due", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			n, err := m.Backups(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
			if errors.Is(err, node.ErrOnTrial) {
				return nil
			} else if err != nil {
				return err
			}
			return n.RunSchedule(cmd.Context(), time.Now())
		},
	}, {
		Use: "settle-restore", Short: "End a restore that was cut short", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return (&nodebackup.Node{Root: m.Root}).Settle(cmd.Context())
		},
	}}
}

func backupCommand(m node.Machine) *cobra.Command {
	var output string
	var recipients []string
	var noQuorum bool
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Write the cluster's state to an encrypted file",
		Long: `Write the cluster's datastore and tokens to an encrypted file, while k3s runs.
The data in volumes is not in it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if file, ok := cmd.OutOrStdout().(*os.File); ok && output == "-" && term.IsTerminal(int(file.Fd())) {
				return cli.Usagef("a terminal would garble the backup; redirect it, and run ssh without -t")
			}
			n, err := m.Backups(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			var d backup.Description
			if n.NoQuorum = noQuorum; output == "-" {
				d, err = n.Write(cmd.Context(), cmd.OutOrStdout(), recipients)
			} else {
				dir, name := backup.Place(output)
				output, err = backup.Save(dir, n.Name, func(file *os.File) (string, error) {
					d, err = n.Write(cmd.Context(), file, recipients)
					return cmp.Or(name, d.FileName(n.Name)), err
				})
			}
			if err != nil {
				return err
			}
			if n.Note(d); output != "-" {
				fmt.Fprintln(cmd.OutOrStdout(), output)
			}
			return nil
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "",
		"the `FILE`, a folder for NODE-TIME.tar.zst.age, or - for standard output")
	cmd.Flags().StringArrayVarP(&recipients, "recipient", "r", nil,
		"encrypt to this public `KEY`, in place of the config's or the login's")
	cmd.Flags().BoolVar(&noQuorum, "no-quorum", false, "take this server's copy of etcd although the others are lost")
	return cmd
}

// confirm asks unless yes is set. From then on, the work outlasts a lost connection.
func confirm(cmd *cobra.Command, yes bool, question string) error {
	if !yes {
		if err := cli.Confirm(cmd, diag.Printable(question)); err != nil {
			return err
		}
	}
	// Unlike Ignore, this is not passed on to k3s.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	return nil
}

func restoreCommand(m node.Machine) *cobra.Command {
	var request nodebackup.Request
	var yes, dryRun, undo bool
	var identity string
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make this server the cluster that a backup holds",
		Long: `Check a whole backup, stop k3s and the pods, and start this node as the only server of the cluster
in it. What the node held is kept, under the name that is printed. Stop k3s on any other servers first,
and run kiln-node rejoin on every other node afterwards. FILE may be -, and may be decrypted already.`,
		Example: `  age -d -i ~/.ssh/id_ed25519 home.tar.zst.age | ssh rancher@s1 sudo kiln-node restore --yes -`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, file := cmd.Context(), args[0]
			if file == "-" && !yes && !dryRun {
				return cli.Usagef("with the backup on standard input nothing can be asked; pass --yes")
			}
			n, err := m.Backups(ctx, cmd.OutOrStdout(), cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			if undo {
				return n.Undo(ctx, file, func() error { return confirm(cmd, yes, "Stop all pods here, and put that back?") })
			}
			if identity != "" {
				if request.Keys, err = backup.ReadIdentities(identity); err != nil {
					return err
				}
			}
			if request.Backup = cmd.InOrStdin(); file != "-" {
				opened, err := os.Open(file)
				if err != nil {
					return err
				}
				defer opened.Close()
				request.Backup = opened
			}
			request.Confirm = func(d backup.Description) error {
				return confirm(cmd, yes, fmt.Sprintf("Stop all pods here, and take the cluster back to %s?", d))
			}
			if !dryRun {
				return adviseKey(n.Restore(ctx, request))
			}
			d, err := n.Check(request.Backup, request.Keys)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), diag.Printable(n.Name+" can restore "+d.String()))
			}
			return adviseKey(err)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&dryRun, "dry-run", false, "check the backup against this node, and change nothing")
	flags.StringVarP(&identity, "identity", "i", "", "decrypt with the private key in this `FILE`")
	flags.StringSliceVar(&request.Admit, "admit", nil, "let these `NODES` join although their disks are new")
	flags.BoolVar(&undo, "undo", false, "put back what a restore or rejoin has kept; give its name in place of FILE")
	cmd.MarkFlagsMutuallyExclusive("undo", "dry-run")
	return cmd
}

func adviseKey(err error) error {
	if errors.Is(err, backup.ErrEncrypted) {
		return fmt.Errorf("%w; use kiln restore, or run where your key is: "+
			"age -d -i KEY FILE | ssh NODE sudo kiln-node restore --yes -", err)
	}
	return err
}

func rejoinCommand(m node.Machine) *cobra.Command {
	var yes, dryRun bool
	cmd := &cobra.Command{
		Use:   "rejoin",
		Short: "Join a cluster that has been restored on another server",
		Long: `Stop k3s and the pods, set this node's datastore and certificates aside, and join the server that the
config names. What the node held is kept, under the name that is printed. Volumes and images stay.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			n, err := m.Backups(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			if dryRun {
				return n.CanRejoin()
			}
			return n.Rejoin(cmd.Context(), func() error { return confirm(cmd, yes, "Stop all pods here, and join anew?") })
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check that the node can, and change nothing")
	return cmd
}
