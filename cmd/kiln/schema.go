package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"kiln/cluster/file"
	"kiln/image/spec/starter"
	"kiln/internal/diag"
	"kiln/overlay/config"
)

var schemas = map[string]func() ([]byte, error){
	"spec": starter.SpecSchema, "config": config.Schema, "cluster": file.Schema,
}

func newSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "schema spec|config|cluster",
		Short:     "Print the JSON Schema of kiln.yaml, of a cloud-config or of a cluster file",
		Example:   "  kiln schema spec > .schemas/spec.json",
		ValidArgs: slices.Sorted(maps.Keys(schemas)),
		Args:      cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			schema, known := schemas[args[0]]
			if !known {
				return fmt.Errorf("unknown schema %q%s", args[0], diag.SuggestOrList(args[0], cmd.ValidArgs))
			}
			text, err := schema()
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text)
			}
			return err
		},
	}
}
