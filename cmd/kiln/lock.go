package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"kiln/image"
	"kiln/internal/diag"
)

func newLockCommand() *cobra.Command {
	var options image.LockOptions
	cmd := &cobra.Command{
		Use:   "lock",
		Short: "Pin a spec's inputs, or move the pins",
		Long: `Pin the inputs of all of a spec's boards in kiln.lock, and print what has changed. This fetches and
compiles as a build would, so kiln build --offline can follow.`,
		Example: "  kiln lock --update && kiln build\n  kiln lock --check",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.Progress = cmd.ErrOrStderr()
			changes, err := image.Lock(cmd.Context(), options)
			if err != nil {
				return err
			}
			for _, change := range changes {
				fmt.Fprintln(cmd.OutOrStdout(), diag.Printable(change))
			}
			if len(changes) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "No pin has changed.")
			} else if options.Check {
				return errors.New("the lock file is out of date; run this without --check, and keep the result")
			}
			return nil
		},
	}
	cmd.Flags().StringVarP(&options.Spec, "file", "f", "kiln.yaml", "the spec")
	cmd.Flags().BoolVar(&options.Update, "update", false, "move every pin to what is newest now")
	cmd.Flags().BoolVar(&options.Check, "check", false, "write nothing, and fail if the lock file would change")
	return cmd
}
