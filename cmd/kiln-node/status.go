//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"kiln/internal/cli"
	"kiln/overlay/node"
)

func statusCommand(m node.Machine) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the node's health, and the state of k3s, the config and the addons",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := m.Check(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return cli.PrintJSON(cmd.OutOrStdout(), r)
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), r)
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func bundleCommand(m node.Machine) *cobra.Command {
	return &cobra.Command{
		Use:   "bundle [FILE]",
		Short: "Collect logs and state, with secrets masked, into a .tar.gz file",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file := append(args, time.Now().Format("kiln-bundle-20060102-150405.tar.gz"))[0]
			err := m.Bundle(cmd.Context(), file)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), file)
			}
			return err
		},
	}
}
