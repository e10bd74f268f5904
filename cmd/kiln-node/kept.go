//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"kiln/internal/cli"
	"kiln/internal/diag"
	"kiln/overlay/node"
	"kiln/overlay/node/host/kept"
)

func keptCommand(m node.Machine) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "kept",
		Short: "List what once-only commands have changed, which lasts across boots",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := kept.List(m.Root)
			if err != nil {
				return adviseSudo(err)
			}
			if asJSON {
				return cli.PrintJSON(cmd.OutOrStdout(), all)
			}
			for _, item := range all {
				fmt.Fprintf(cmd.OutOrStdout(), "%-8s %s\n", item.Change, diag.Printable(item.Path))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.AddCommand(&cobra.Command{
		Use:   "forget PATH...",
		Short: "Undo the changes at and below these paths, from the next boot on",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) (err error) {
			for i, path := range paths {
				if paths[i], err = filepath.Abs(path); err != nil {
					return err
				}
			}
			if err := kept.Forget(m.Root, paths); err != nil {
				return adviseSudo(err)
			}
			fmt.Fprintln(cmd.OutOrStdout(), "The changes are undone at the next boot.")
			return nil
		},
	}, &cobra.Command{
		Use: "restore", Short: "Put the changes in place, before systemd starts", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return m.Restore(cmd.Context()) },
	})
	return cmd
}

func adviseSudo(err error) error {
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; run it with sudo", err)
	}
	return err
}
