package main

import (
	"github.com/spf13/cobra"

	"kiln/cluster/rollout"
	"kiln/internal/cli"
)

func newRolloutCommand() *cobra.Command {
	var options rollout.Options
	cmd := &cobra.Command{
		Use:   "rollout REF",
		Short: "Upgrade a cluster to a pushed image",
		Long: `Upgrade a cluster to a pushed image, through the Kubernetes API alone: servers one at a time, then
agents. Each node is cordoned, drained, upgraded and uncordoned. The rollout stops at the first node
that falls back. After an interruption, run it again.`,
		Example: `  kiln rollout registry.example.com/os/edge:1.2.0 --dry-run
  kiln rollout registry.example.com/os/edge:1.2.0 --parallel 5`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if options.Parallel < 1 || options.DrainTimeout <= 0 || options.NodeTimeout <= 0 {
				return cli.Usagef("--parallel and the timeouts must be above 0")
			}
			options.Reference, options.Plan, options.Progress = args[0], cmd.OutOrStdout(), cmd.ErrOrStderr()
			return rollout.Do(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.DryRun, "dry-run", false, "show the plan, and change nothing")
	flags.IntVar(&options.Parallel, "parallel", 1, "upgrade `N` agents at once")
	flags.StringVarP(&options.Selector, "selector", "l", "", "take only the nodes with these `LABELS`")
	flags.BoolVar(&options.AllowOlder, "allow-older", false, "take an image whose version is lower; needs the signing key")
	flags.StringVar(&options.Key, "key", "", "the private key's `FILE`, in place of the spec's")
	addDrainFlags(cmd, &options.Limits)
	flags.DurationVar(&options.NodeTimeout, "node-timeout", rollout.DefaultNodeTimeout, "how long to wait for one node")
	flags.StringVar(&options.Kubeconfig, "kubeconfig", "", "the kubeconfig `FILE` (default as for kubectl)")
	flags.StringVar(&options.Context, "context", "", "the kubeconfig's context")
	flags.StringVarP(&options.Spec, "file", "f", "kiln.yaml", "a spec whose mirrors and key apply, if it exists")
	return cmd
}

func addDrainFlags(cmd *cobra.Command, limits *rollout.Limits) {
	flags := cmd.Flags()
	flags.BoolVar(&limits.Force, "force", false, "also evict pods that no controller would bring back")
	flags.BoolVar(&limits.DeleteEmptyDirData, "delete-emptydir-data", false,
		"also evict pods that would lose an emptyDir")
	flags.DurationVar(&limits.DrainTimeout, "drain-timeout", rollout.DefaultDrainTimeout, "how long a drain may take")
}
