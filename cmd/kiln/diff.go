package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"kiln/image/disk/inspect"
)

func newDiffCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "diff OLD NEW",
		Short:   "Show what changed from one raw image or update to another",
		Example: "  kiln diff old/edge-vm-amd64.img dist/edge-vm-amd64.img",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			from, err := inspect.Read(cmd.Context(), args[0], cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			to, err := inspect.Read(cmd.Context(), args[1], cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			rows := diffRows(from, to)
			if len(rows) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "The images have the same root.")
			}
			return printTable(cmd.OutOrStdout(), rows)
		},
	}
}

func diffRows(from, to *inspect.Info) (rows [][]string) {
	newFacts := facts(to)
	for i, old := range facts(from) {
		if old[1] != newFacts[i][1] {
			rows = append(rows, []string{"~ " + old[0], old[1] + " -> " + newFacts[i][1]})
		}
	}
	for _, change := range inspect.Diff(from, to) {
		switch old, now := change.Old, change.New; {
		case old == nil:
			rows = append(rows, []string{"+ " + now.Kind, now.Name, describe(*now)})
		case now == nil:
			rows = append(rows, []string{"- " + old.Kind, old.Name, describe(*old)})
		case describe(*old) == describe(*now):
			rows = append(rows, []string{"~ " + old.Kind, old.Name, "changed"})
		default:
			rows = append(rows, []string{"~ " + old.Kind, old.Name, describe(*old) + " -> " + describe(*now)})
		}
	}
	return rows
}
