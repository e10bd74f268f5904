package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"kiln/image"
)

func newPushCommand() *cobra.Command {
	var options image.PushOptions
	cmd := &cobra.Command{
		Use:   "push REF [IMAGE...]",
		Short: "Sign built images and store them in a registry",
		Long: `Sign the built images of the spec's boards, or the named ones, store them under one name in an
OCI registry, and print that name with its digest. With no tag in REF, the image's version is the
tag. An image that the spec and its lock would not give now is refused. Logins come from docker login.`,
		Example: `  kiln build && kiln push registry.example.com/os/edge
  kiln push registry.example.com/os/edge:1.2.0 dist/edge-rpi4.update`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Reference, options.Images, options.Progress = args[0], args[1:], cmd.ErrOrStderr()
			name, err := image.Push(cmd.Context(), options)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), name)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&options.Spec, "file", "f", "kiln.yaml", "the spec")
	flags.StringVarP(&options.Output, "output", "o", defaultOutput, "the `DIR` that kiln build wrote to")
	flags.StringVar(&options.Key, "key", "", "sign with the private key in `FILE`, in place of the spec's")
	flags.StringVar(&options.Version, "version", "", "the `VERSION` that kiln build --version was given")
	flags.BoolVar(&options.AsIs, "as-is", false, "do not compare the images with the spec")
	cmd.MarkFlagsMutuallyExclusive("version", "as-is")
	return cmd
}
