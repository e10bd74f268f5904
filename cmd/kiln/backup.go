package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"kiln/cluster/backup"
	"kiln/internal/cli"
	"kiln/internal/progress"
)

func openForBackups(cmd *cobra.Command, f *deskFlags) (backup.Cluster, error) {
	c, keys, err := f.open(cmd)
	if err != nil {
		return backup.Cluster{}, err
	}
	return backup.Cluster{Cluster: c, Keys: keys.Identities(), Progress: progress.New(cmd.ErrOrStderr())}, nil
}

func newBackupCommand() *cobra.Command {
	var f deskFlags
	var output string
	var noQuorum bool
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Fetch a cluster's state as an encrypted file",
		Long: `Have a server copy its datastore and tokens while k3s runs, and encrypt them to the cluster's owners.
The file is checked before it gets its name. The data in volumes is not in it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output == "-" {
				return cli.Usagef("a backup is read back before it counts, so name a file")
			}
			c, err := openForBackups(cmd, &f)
			if err != nil {
				return err
			}
			path, err := c.Fetch(cmd.Context(), output, noQuorum)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), path)
			}
			return err
		},
	}
	f.add(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `FILE`, or a folder for CLUSTER-TIME.tar.zst.age")
	cmd.Flags().BoolVar(&noQuorum, "no-quorum", false, "take a server's copy of etcd although the others are lost")
	return cmd
}

func newRestoreCommand() *cobra.Command {
	var f deskFlags
	var request backup.Request
	var yes bool
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Take a cluster back to a backup",
		Long: `Check the whole backup and every node, ask, and restore it on the first server. The other servers then join
that one by one, and then the agents. All pods restart. Each node keeps what it held, and volumes are not
touched. After an interruption, run it again.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := openForBackups(cmd, &f)
			if err != nil {
				return err
			}
			request.File, request.Confirm = args[0], func(plan string) error {
				if c.Progress.Printf("%s", plan); yes {
					return nil
				}
				return cli.Confirm(cmd, "Restart all pods, and set aside every change since then?")
			}
			if err = c.Restore(cmd.Context(), request); err == nil {
				c.Progress.Printf("%s is restored", c.File.Name)
			}
			return err
		},
	}
	f.add(cmd)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().StringSliceVar(&request.Without, "without", nil, "leave out these `NODES`, which are off or lost")
	return cmd
}
