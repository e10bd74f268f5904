package change

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kiln/overlay/config/plan"
	"kiln/overlay/config/preview"
)

// Diff returns what a node would do differently, as lines that start with -, + or, where only a secret
// differs, ~. It compares what kiln translate shows, so it masks the same.
func Diff(before, after *plan.Plan) (lines []string) {
	was, is := factsOf(before, true), factsOf(after, true)
	wasShown, isShown := factsOf(before, false), factsOf(after, false)
	names := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(is))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if slices.Equal(was[name], is[name]) {
			continue
		}
		changed := slices.Concat(
			only("- "+name, wasShown[name], isShown[name]), only("+ "+name, isShown[name], wasShown[name]))
		if len(changed) == 0 {
			changed = []string{"~ " + name + ": changed"}
		}
		lines = append(lines, changed...)
	}
	return lines
}

func only(heading string, values, others []string) (lines []string) {
	has := map[string]bool{}
	for _, value := range others {
		has[value] = true
	}
	for _, value := range values {
		if !has[value] {
			lines = append(lines, heading+": "+value)
		}
	}
	return lines
}

// facts maps the name of each thing that a plan sets to its values.
type facts map[string][]string

// factsOf walks the summary as JSON, so that it also finds what is added to that later.
func factsOf(p *plan.Plan, showSecrets bool) facts {
	text, _ := json.Marshal(preview.Of(p, showSecrets)) // it has only plain types
	var summary map[string]any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&summary)
	summary[string(p.K3s.Distribution().Name)] = summary["effective"]
	// These repeat the settings, or change when a line moves.
	for _, key := range []string{"effective", "args", "dropins", "disabled", "diagnostics", "k3sWaits"} {
		delete(summary, key)
	}
	f := facts{}
	for key, value := range summary {
		f.add(key, value)
	}
	return f
}

func (f facts) add(name string, value any) {
	switch value := value.(type) {
	case nil:
	case []any:
		for _, item := range value {
			entry, _ := item.(map[string]any)
			f.add(name+takeName(entry), item)
		}
	case map[string]any:
		for key, item := range value {
			f.add(name+" "+key, item)
		}
	default:
		for line := range strings.Lines(fmt.Sprint(value)) {
			f[name] = append(f[name], strings.TrimSuffix(line, "\n"))
		}
	}
}

// takeName takes from a list's entry what tells it from the others, and what says nothing new: the place of
// a command and the size of a file.
func takeName(entry map[string]any) (name string) {
	for _, key := range []string{"name", "path", "phase"} {
		if text, ok := entry[key].(string); ok {
			name += " " + text
		}
		delete(entry, key)
	}
	for _, key := range []string{"file", "line", "size"} {
		delete(entry, key)
	}
	return name
}
