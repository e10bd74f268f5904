package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"kiln/image/input/cache"
	"kiln/internal/cli"
)

func newCacheCommand() *cobra.Command {
	var asJSON bool
	var days uint16
	show := func(cmd *cobra.Command, title string, list func(*cache.Cache) ([]cache.Entry, error)) error {
		c, err := cache.Open("")
		if err != nil {
			return err
		}
		entries, err := list(c)
		if err != nil {
			return err
		}
		use := c.Sum(entries)
		if asJSON {
			return cli.PrintJSON(cmd.OutOrStdout(), use)
		}
		for _, kind := range use.Kinds {
			fmt.Fprintf(cmd.OutOrStdout(), "%-14s %5d %10s\n", kind.Kind, kind.Entries, size(kind.Size))
		}
		fmt.Fprintln(cmd.OutOrStdout(), size(use.Size), title, use.Dir)
		return nil
	}
	cmd := &cobra.Command{
		Use:     "cache",
		Short:   "Show what the cache holds",
		Example: "  kiln cache\n  kiln cache prune --days 7",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd, "in", (*cache.Cache).Entries)
		},
	}
	prune := &cobra.Command{
		Use:   "prune",
		Short: "Remove what no build has used lately",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd, "removed from", func(c *cache.Cache) ([]cache.Entry, error) {
				return c.Prune(time.Duration(days) * 24 * time.Hour)
			})
		},
	}
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	prune.Flags().Uint16Var(&days, "days", 30,
		"keep what was used in the last `N` days; 0 removes all, also from under a running build")
	cmd.AddCommand(prune)
	return cmd
}
