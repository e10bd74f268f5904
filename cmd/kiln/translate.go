package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"kiln/cluster/file"
	"kiln/image"
	"kiln/internal/cli"
	"kiln/internal/diag"
	"kiln/internal/yamldoc"
	"kiln/overlay/config"
	"kiln/overlay/config/plan"
	"kiln/overlay/config/preview"
)

type translateOptions struct {
	json, strict, showSecrets bool
	spec, out                 string
	nodeFlags
}

func newTranslateCommand() *cobra.Command {
	var opts translateOptions
	cmd := &cobra.Command{
		Use:   "translate CONFIG...",
		Short: "Check cloud-configs and show what a node would do",
		Long: `Check cloud-configs, later over earlier, and show what a node would do. Nothing is run or fetched.

A CONFIG is a k3OS or cloud-init file, user data of any form, or - for standard input. Meta-data,
network-config and vendor-data are recognised, and go below the rest. With --node, the node's config
from the cluster file goes below each CONFIG.`,
		Example: `  kiln translate config.yaml
  kiln translate --spec kiln.yaml --strict user-data meta-data network-config
  kiln translate --node s1`,
		Args: func(cmd *cobra.Command, names []string) error {
			if opts.node != "" || cmd.Flags().Changed("cluster") {
				return nil
			}
			return cobra.MinimumNArgs(1)(cmd, names)
		},
		RunE: opts.run,
	}
	cmd.Flags().BoolVar(&opts.json, "json", false, "print JSON, with the diagnostics in it")
	cmd.Flags().BoolVar(&opts.strict, "strict", false, "fail on warnings too")
	cmd.Flags().BoolVar(&opts.showSecrets, "show-secrets", false,
		"show secrets, commands and the content of written files")
	cmd.Flags().StringVar(&opts.spec, "spec", "",
		"translate for the image of this `kiln.yaml`: its components and its baked-in config")
	cmd.Flags().StringVar(&opts.out, "out", "", "write the generated files, secrets included, under `DIR` as on the node")
	opts.add(cmd)
	return cmd
}

func (o *translateOptions) run(cmd *cobra.Command, names []string) error {
	derived, err := o.derive(cmd, !o.showSecrets && o.out == "")
	if err != nil && (!o.json || o.node == "") {
		return err
	}
	var p *plan.Plan
	if err != nil {
		p = config.Translate([]plan.Source{{Name: o.path, Err: err}}, nil)
	} else {
		p = o.translate(cmd.InOrStdin(), derived, names)
	}
	summary := preview.Of(p, o.showSecrets)
	failed := p.Diagnostics.Err() != nil || o.strict && len(p.Diagnostics) > 0
	if o.json {
		if err := cli.PrintJSON(cmd.OutOrStdout(), summary); err != nil {
			return err
		}
	} else if _, err := io.WriteString(cmd.OutOrStdout(), summary.Text()); err != nil {
		return err
	}
	fmt.Fprint(cmd.ErrOrStderr(), p.Diagnostics)
	switch {
	case failed && o.out != "":
		return fmt.Errorf("nothing was written to %s", o.out)
	case failed:
		return cli.ErrReported
	case o.out != "":
		return preview.Write(p, o.out)
	}
	return nil
}

// translate turns a file that cannot be read into a diagnostic, so that --json prints JSON then too.
func (o *translateOptions) translate(stdin io.Reader, derived *file.Config, names []string) *plan.Plan {
	derived = cmp.Or(derived, &file.Config{})
	sources, last := derived.Sources, derived.At
	for _, name := range names {
		source := plan.Source{Name: name}
		if name == "-" {
			source.Name = "stdin"
			source.Data, source.Err = io.ReadAll(io.LimitReader(stdin, yamldoc.MaxSize+1))
		} else {
			source.Data, source.Err = yamldoc.ReadFile(name)
		}
		sources, last = append(sources, source), diag.Pos{File: source.Name}
	}
	p, err := image.Translate(o.spec, sources)
	if err != nil {
		return config.Translate(config.Identify(append(sources, plan.Source{Name: o.spec, Err: err})...), nil)
	}
	p.Diagnostics = append(p.Diagnostics, p.CheckLogin(last)...)
	return derived.WithWarnings(p)
}
