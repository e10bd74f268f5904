package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"kiln/image/spec/starter"
)

func newSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "schema spec|config",
		Short:     "Print the JSON Schema of kiln.yaml or of a cloud-config",
		Example:   "  kiln schema spec > .schemas/spec.json",
		ValidArgs: starter.Schemas(),
		Args:      cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			text, err := starter.Schema(args[0])
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text)
			}
			return err
		},
	}
}
