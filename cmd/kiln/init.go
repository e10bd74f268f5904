package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"kiln/cluster/file"
	"kiln/image/spec/starter"
	"kiln/internal/cli"
)

func newInitCommand() *cobra.Command {
	var cluster clusterFlags
	cmd := &cobra.Command{
		Use:     "init [DIR]",
		Short:   "Start a spec, a cluster file, a cloud-config and a signing key",
		Example: "  kiln init homelab && cd homelab && kiln build\n  kiln init --cluster cluster.yaml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			keys, err := cluster.keyring(nil)
			if err != nil {
				return err
			}
			var written []string
			switch {
			case cluster.path != "" && len(args) > 0:
				return cli.Usagef("give the folder in --cluster, as in --cluster DIR/%s", file.Default)
			case cluster.path != "":
				written, err = file.Start(cluster.path, keys.Own())
			default:
				written, err = startProject(append(args, ".")[0], keys.Own())
			}
			if err != nil {
				return err
			}
			for _, name := range written {
				fmt.Fprintln(cmd.OutOrStdout(), name)
			}
			if keys.Own() == "" {
				fmt.Fprintln(cmd.ErrOrStderr(), "You have no SSH key in ~/.ssh. Before you use the cluster file, "+
					"make one with `ssh-keygen -t ed25519`, and list its public half under owners.")
			}
			if cluster.path == "" {
				fmt.Fprintln(cmd.ErrOrStderr(), "Next, in that folder: kiln build, then kiln run --config config.yaml")
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&cluster.path, "cluster", "", "write only a cluster `FILE`, as for a project that has none")
	cmd.Flags().StringVar(&cluster.identity, "identity", "",
		"the private key `FILE` of the cluster's owner (default: $KILN_IDENTITY, or the first in ~/.ssh)")
	return cmd
}

// startProject keeps a cluster file that is there, as it does a config.
func startProject(dir, owner string) ([]string, error) {
	written, err := starter.Write(dir)
	path := filepath.Join(dir, file.Default)
	if _, absent := os.Lstat(path); err != nil || absent == nil {
		return written, err
	}
	more, err := file.Start(path, owner)
	return append(written, more...), err
}
