//go:build linux

package main

import (
	"github.com/spf13/cobra"

	"kiln/overlay/node"
)

func keptCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "kept",
		Short: "List what once-only commands have changed, which lasts across boots",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return node.Kept(cmd.OutOrStdout(), asJSON) },
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.AddCommand(&cobra.Command{
		Use:   "forget PATH...",
		Short: "Undo the changes at and below these paths, from the next boot on",
		Args:  cobra.MinimumNArgs(1),
		RunE:  func(cmd *cobra.Command, paths []string) error { return node.Forget(cmd.OutOrStdout(), paths) },
	}, &cobra.Command{
		Use: "restore", Short: "Put the changes in place, before systemd starts", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return node.Restore(cmd.Context()) },
	})
	return cmd
}
