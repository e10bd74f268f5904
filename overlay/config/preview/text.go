package preview

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"kiln/internal/diag"
	"kiln/overlay/config/plan"
)

var phaseNames = map[plan.Phase]string{
	plan.PhaseInit: "first", plan.PhaseBoot: "before the network", plan.PhaseRun: "before k3s",
}

// page is text in titled sections.
type page struct{ strings.Builder }

// section adds lines under a title, if there are any.
func (p *page) section(title string, lines []string) {
	if len(lines) == 0 {
		return
	}
	if p.Len() > 0 {
		p.WriteString("\n")
	}
	p.WriteString(diag.Printable(title) + "\n")
	for _, line := range lines {
		p.WriteString(strings.TrimRight("  "+diag.Printable(line), " ") + "\n")
	}
}

func linesOf(text string) []string { return strings.Split(strings.TrimSuffix(text, "\n"), "\n") }

// Text describes the summary, less its diagnostics.
func (s Summary) Text() string {
	var p page
	p.section("Host", s.hostLines())
	p.section("Users", each(s.Users, user.lines))
	p.section("Files", each(s.Files, file.lines))
	p.section("Mounts", each(s.Mounts, mount.lines))
	p.section("Units to start", s.Units)
	p.section("Commands", each(s.Commands, command.lines))
	program := string(s.distribution.Name)
	if s.Waits {
		p.section(program, []string{"does not start until the errors are mended"})
		return p.String()
	}
	lines := []string{program + " " + strings.Join(s.Args, " ")}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		lines = append(lines, "with "+name+"="+s.Env[name])
	}
	p.section(program, lines)
	for _, name := range slices.Sorted(maps.Keys(s.Dropins)) {
		p.section(path.Join(s.distribution.DropinDir(), name), linesOf(s.Dropins[name]))
	}
	return p.String()
}

func each[T any](items []T, lines func(T) []string) []string {
	var all []string
	for _, item := range items {
		all = append(all, lines(item)...)
	}
	return all
}

func (s Summary) hostLines() []string {
	var lines []string
	for _, fact := range [][2]string{
		{"name", s.Hostname}, {"FQDN", s.FQDN}, {"instance", s.InstanceID}, {"time zone", s.Timezone},
		{"upgrade deadline", s.UpgradeDeadline}, {"virtual IP", s.VIP},
		{"peers", strings.Join(s.Peers, ", ")}, {"data sources", strings.Join(s.DataSources, ", ")},
	} {
		if fact[1] != "" {
			lines = append(lines, fact[0]+": "+fact[1])
		}
	}
	return lines
}

func (u user) lines() []string {
	facts := []string{english.Plural(len(u.Keys), "SSH key", "")}
	for _, address := range u.KeyURLs {
		facts = append(facts, "keys from "+address)
	}
	if u.Password != "" {
		facts = append(facts, "password "+u.Password)
	}
	if len(u.Groups) > 0 {
		facts = append(facts, "groups "+strings.Join(u.Groups, " "))
	}
	for _, rule := range u.Sudo {
		facts = append(facts, "sudo "+rule)
	}
	return []string{u.Name + ": " + strings.Join(facts, ", ")}
}

func (f file) lines() []string {
	facts := []string{f.Mode, english.Plural(f.Size, "byte", "")}
	if f.Owner != "" {
		facts = append(facts, "owner "+f.Owner)
	}
	if f.Append {
		facts = append(facts, "appended")
	}
	lines := []string{fmt.Sprintf("%s (%s)", f.Path, strings.Join(facts, ", "))}
	// Short files are worth reading here, and --out gives the rest.
	if content := linesOf(f.Content); len(content) <= 40 && f.Size <= 1000 {
		for _, line := range content {
			if line != "" && !strings.HasPrefix(line, "# Written by kiln") {
				lines = append(lines, "    "+strings.ReplaceAll(line, "\t", "  "))
			}
		}
	}
	return lines
}

func (m mount) lines() []string {
	line := m.Device + " on " + m.Path
	if m.PartitionDisk != "" {
		line += ", " + m.PartitionDisk + " partitioned if blank"
	}
	if m.Format != "" {
		line += ", " + strings.TrimSpace(m.FormatDevice+" formatted as "+m.Format+" if blank")
	}
	return []string{line}
}

func (c command) lines() []string {
	often := "at every boot"
	if c.Once {
		often = "once an instance"
	}
	lines := []string{fmt.Sprintf("%s: %s, %s", c.Pos, phaseNames[c.Phase], often)}
	if c.Text != "" {
		for _, line := range linesOf(c.Text) {
			lines = append(lines, "    "+line)
		}
	}
	return lines
}
