package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"kiln/image/spec/starter"
)

func newInitCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "init [DIR]",
		Short:   "Start a spec, a cloud-config and a signing key",
		Example: "  kiln init homelab && cd homelab && kiln build",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			files, err := starter.Write(append(args, ".")[0])
			if err != nil {
				return err
			}
			for _, file := range files {
				fmt.Fprintln(cmd.OutOrStdout(), file)
			}
			fmt.Fprintln(cmd.ErrOrStderr(), "Next, in that folder: kiln build, then kiln run --config config.yaml")
			return nil
		},
	}
}
