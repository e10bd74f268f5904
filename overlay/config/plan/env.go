package plan

import (
	"maps"
	"slices"
	"strings"
)

var envEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", `$`, `\$`)

// EnvFile writes variables so that systemd's EnvironmentFile= and sh both read them back unchanged.
func EnvFile(env map[string]string) []byte {
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(env)) {
		text = append(text, name+`="`+envEscaper.Replace(env[name])+"\"\n"...)
	}
	return text
}
