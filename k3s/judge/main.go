// Command judge runs k3s's own config parser and flag definitions for kiln's tests.
//
// With the argument "flags" it prints the flags of both roles. Otherwise it reads a JSON list of
// cases and prints what k3s makes of each. It starts no part of k3s.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/k3s-io/k3s/pkg/cli/cmds"
	"github.com/k3s-io/k3s/pkg/configfilearg"
	"github.com/sirupsen/logrus"
	"github.com/urfave/cli/v2"
)

type trial struct {
	// Files maps paths below the config folder to their text.
	Files map[string]string
	Args  []string
}

type verdict struct {
	Values map[string][]string
	Fatal  string
}

type flagFacts struct {
	Names, Variables []string
	Type, Default    string
}

var roles = map[string][]cli.Flag{"server": cmds.ServerFlags, "agent": cmds.NewAgentCommand(nil).Flags}

// flagsByName has keys such as "server token".
var flagsByName = map[string]cli.Flag{}

func main() {
	for role, flags := range roles {
		for _, flag := range flags {
			for _, name := range flag.Names() {
				flagsByName[role+" "+name] = flag
			}
		}
	}
	logrus.SetOutput(io.Discard)
	var result any
	if len(os.Args) > 1 && os.Args[1] == "flags" {
		result = describe()
	} else {
		var trials []trial
		check(json.NewDecoder(os.Stdin).Decode(&trials))
		verdicts := make([]verdict, len(trials))
		dir, err := os.MkdirTemp(os.Getenv("JUDGE_TMPDIR"), "judge")
		check(err)
		for i, t := range trials {
			verdicts[i] = t.run(dir)
		}
		check(os.RemoveAll(dir))
		result = verdicts
	}
	check(json.NewEncoder(os.Stdout).Encode(result))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func describe() map[string][]flagFacts {
	facts := map[string][]flagFacts{}
	for role, flags := range roles {
		for _, flag := range flags {
			_, f := inspect(flag)
			facts[role] = append(facts[role], f)
		}
	}
	return facts
}

// inspect returns a flag's facts, and a copy that writes to none of k3s's global variables.
func inspect(flag cli.Flag) (cli.Flag, flagFacts) {
	names := flag.Names()
	switch f := flag.(type) {
	case *cli.StringFlag:
		return &cli.StringFlag{Name: f.Name, Aliases: f.Aliases}, flagFacts{names, f.EnvVars, "string", f.Value}
	case *cli.BoolFlag:
		return &cli.BoolFlag{Name: f.Name, Aliases: f.Aliases}, flagFacts{names, f.EnvVars, "bool", fmt.Sprint(f.Value)}
	case *cli.IntFlag:
		return &cli.IntFlag{Name: f.Name, Aliases: f.Aliases}, flagFacts{names, f.EnvVars, "int", fmt.Sprint(f.Value)}
	case *cli.DurationFlag:
		return &cli.DurationFlag{Name: f.Name, Aliases: f.Aliases}, flagFacts{names, f.EnvVars, "duration", f.Value.String()}
	case *cli.StringSliceFlag:
		return &cli.StringSliceFlag{Name: f.Name, Aliases: f.Aliases}, flagFacts{names, f.EnvVars, "list", ""}
	}
	panic(fmt.Sprintf("flag %s has the new type %T", names[0], flag))
}

// run leaves dir with no files, but keeps its folders, which are slow to make.
func (t trial) run(dir string) verdict {
	for name, text := range t.Files {
		name = filepath.Join(dir, name)
		check(os.MkdirAll(filepath.Dir(name), 0o700))
		check(os.WriteFile(name, []byte(text), 0o600))
		defer func() { check(os.Remove(name)) }()
	}
	parser := *configfilearg.DefaultParser
	parser.DefaultConfig, parser.EnvName = filepath.Join(dir, "config.yaml"), ""
	args, err := parser.Parse(append([]string{"k3s"}, t.Args...))
	if err != nil {
		return verdict{Fatal: err.Error()}
	}

	v := verdict{Values: map[string][]string{}}
	command := &cli.Command{
		Name:         t.Args[0],
		HideHelp:     true,
		OnUsageError: func(_ *cli.Context, err error, _ bool) error { return err },
		Action:       func(c *cli.Context) error { v.collect(c); return nil },
	}
	// Declaring only those of k3s's flags that are used changes no verdict, and is many times faster.
	var used []cli.Flag
	for _, arg := range args[2:] {
		name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if flag := flagsByName[command.Name+" "+name]; flag != nil && !slices.Contains(used, flag) {
			fresh, _ := inspect(flag)
			used, command.Flags = append(used, flag), append(command.Flags, fresh)
		}
	}
	// k3s's main turns the separator off too.
	app := &cli.App{
		Commands: []*cli.Command{command}, DisableSliceFlagSeparator: true, Writer: io.Discard, ErrWriter: io.Discard,
	}
	if err := app.Run(args); err != nil {
		return verdict{Fatal: err.Error()}
	}
	return v
}

func (v verdict) collect(c *cli.Context) {
	given := map[string]bool{}
	for _, name := range c.LocalFlagNames() {
		given[name] = true
	}
	for _, flag := range c.Command.Flags {
		name := flag.Names()[0]
		if _, isList := flag.(*cli.StringSliceFlag); given[name] && isList {
			v.Values[name] = c.StringSlice(name)
		} else if given[name] {
			v.Values[name] = []string{fmt.Sprint(c.Value(name))}
		}
	}
}
