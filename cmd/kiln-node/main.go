//go:build linux

// Command kiln-node sets up a kiln node from its config and runs k3s on it.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"kiln/internal/cli"
	"kiln/k3s"
	"kiln/overlay/node"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	root := &cobra.Command{Use: "kiln-node", Short: "Inspect, configure and upgrade this node"}
	root.AddCommand(statusCommand(), explainCommand(), applyCommand(), keptCommand(),
		upgradeCommand(), rollbackCommand(), resetCommand(), bundleCommand(),
		&cobra.Command{
			Use: "daemon", Short: "Set up the host and supervise k3s", Hidden: true, Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error { return node.Serve(cmd.Context()) },
		},
		&cobra.Command{
			Use: "stop-pods", Short: "End all containers", Hidden: true, Args: cobra.NoArgs,
			RunE: func(*cobra.Command, []string) error { return node.StopPods() },
		},
		&cobra.Command{
			Use: "install-request", Short: "Print what the config asks of the installer", Hidden: true, Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				return node.InstallRequest(cmd.Context(), cmd.OutOrStdout())
			},
		},
	)
	status := cli.Run(ctx, root)
	stop()
	os.Exit(status)
}

func statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the state of k3s, the config and the addons",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return node.Status(cmd.Context(), cmd.OutOrStdout(), asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func explainCommand() *cobra.Command {
	var options k3s.ExplainOptions
	var running bool
	cmd := &cobra.Command{
		Use:   "explain",
		Short: "Show which file and line sets each k3s setting",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return node.Explain(cmd.OutOrStdout(), cmd.ErrOrStderr(), running, options)
		},
	}
	cmd.Flags().BoolVar(&options.JSON, "json", false, "print JSON")
	cmd.Flags().StringVar(&options.Key, "key", "", "explain only this setting")
	cmd.Flags().BoolVar(&options.ShowSecrets, "show-secrets", false, "do not mask secrets")
	cmd.Flags().BoolVar(&running, "running", false, "explain the config that k3s runs on, where that is an earlier one")
	return cmd
}

func applyCommand() *cobra.Command {
	var options node.ApplyOptions
	cmd := &cobra.Command{
		Use:   "apply",
		Short: "Apply the config now, also if it was rolled back",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return node.Apply(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr(), options)
		},
	}
	cmd.Flags().BoolVar(&options.Force, "force", false,
		"also change the role, the node's name and settings that k3s cannot take back")
	cmd.Flags().BoolVar(&options.KeepNetwork, "keep-network", false,
		"keep the config's network even if the node loses its gateway, server or owner by it")
	return cmd
}
