//go:build linux

package main

import (
	"github.com/spf13/cobra"

	"kiln/internal/cli"
	"kiln/overlay/node"
	"kiln/overlay/node/upgrade"
)

func upgradeCommand(m node.Machine) *cobra.Command {
	var options upgrade.Request
	cmd := &cobra.Command{
		Use:   "upgrade REF|FILE",
		Short: "Write an update to the idle slot, and reboot to try it",
		Long: `Write a signed update to the idle slot, and reboot to try it. The new image becomes the default
once k3s is healthy on it. Otherwise the node comes back to this one by itself.`,
		Example: `  sudo kiln-node upgrade registry.example.com/os/edge:1.2.0
  sudo kiln-node upgrade ./edge-rpi4.update`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Source = args[0]
			c, _, err := m.Upgrader(cmd.OutOrStdout())
			if err != nil {
				return err
			}
			return c.Upgrade(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.AllowOlder, "allow-older", false, "take an image whose version is lower")
	flags.BoolVar(&options.Unsigned, "unsigned", false, "take a file that has no valid signature")
	flags.BoolVar(&options.NoReboot, "no-reboot", false, "leave the trial to the next boot")
	flags.StringVar(&options.ID, "request", "", "the rollout's request that this answers")
	flags.Lookup("request").Hidden = true
	return cmd
}

func rollbackCommand(m node.Machine) *cobra.Command {
	var noReboot bool
	cmd := &cobra.Command{
		Use:   "rollback",
		Short: "Go back to the image that ran before this one",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, _, err := m.Upgrader(cmd.OutOrStdout())
			if err != nil {
				return err
			}
			return c.Rollback(cmd.Context(), noReboot)
		},
	}
	cmd.Flags().BoolVar(&noReboot, "no-reboot", false, "leave it to the next boot")
	return cmd
}

func resetCommand(m node.Machine) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Erase the node's state, and reboot as a new node",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return m.Reset(cmd.Context(), cmd.OutOrStdout(), func() error {
				if yes {
					return nil
				}
				return cli.Confirm(cmd, "Erase the state and reboot?")
			})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}
