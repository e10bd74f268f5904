package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"

	"kiln/internal/diag"
)

const (
	// A terminal of 80 by 24 keeps three lines for the login prompt and its hint about Caps Lock. Some
	// terminals start a new line once the last column is filled.
	screenWidth, screenHeight = 79, 21
	// faultLines is the most that one fault may take.
	faultLines = 4

	green, yellow, red, plain = "\x1b[1;32m", "\x1b[1;33m", "\x1b[1;31m", "\x1b[0m"
)

// Clear takes a terminal's cursor to the top and blanks the rest, so that one screen replaces the last.
const Clear = "\x1b[H\x1b[J"

// Screen is the report as a console shows it above its login prompt. It is ASCII, with colours.
func (r Report) Screen() string {
	rows := r.overview()
	if healthy, all := r.HealthyAddons(); all > 0 {
		rows = append(rows, line("Addons", "%d of %d healthy", healthy, all))
	}
	if r.Health != nil {
		rows = append(rows, r.Health.checked("Updated"))
	}
	var b strings.Builder
	for _, row := range rows {
		most := 1
		if row.heading == "Addresses" || row.heading == "Upgrade" && len(row.lines) == 1 {
			most = 2
		}
		row = row.with(func(text string) []string { return wrap(text, screenWidth-headingWidth, most) })
		if row.heading == "Health" {
			colour := red
			if ready, _ := r.Ready(); ready {
				colour = green
			}
			row.lines[0] = colour + row.lines[0] + plain
		}
		b.WriteString(row.String())
	}
	b.WriteString("\n")
	if faults := r.Faults(); len(faults) > 0 {
		b.WriteString(fitFaults(faults, screenHeight-strings.Count(b.String(), "\n")-1) + "\n")
	}
	return b.String()
}

// LooksLike reports whether a screen that shows drawn will do for r. The time and small moves of the gauges
// do not count, so that a node at rest adds nothing to the log of its serial console.
func (r Report) LooksLike(drawn Report) bool {
	if r.Health != nil && drawn.Health != nil {
		now, then := *r.Health, drawn.Health
		near := func(a, b Usage, points float64) bool { return math.Abs(float64(a.Percent()-b.Percent())) < points }
		if math.Abs(now.Load-then.Load) < float64(now.Processors)/4 &&
			near(now.Memory, then.Memory, 5) && near(now.Disk, then.Disk, 2) {
			now.Checked, now.Load, now.Memory, now.Disk = then.Checked, then.Load, then.Memory, then.Disk
		}
		r.Health = &now
	}
	return r.Screen() == drawn.Screen()
}

// fitFaults shows as many as fit in some lines, and counts the rest.
func fitFaults(faults diag.List, room int) string {
	const indent = "  "
	var b strings.Builder
	for i, fault := range faults {
		free := room - min(len(faults)-i-1, 1)
		lines := wrap(string(fault.Severity)+": "+fault.Error(), screenWidth-len(indent), faultLines)
		if len(lines) > free {
			fmt.Fprintf(&b, "and %d more; see kiln-node status\n", len(faults)-i)
			break
		}
		colour := yellow
		if fault.Severity == diag.Error {
			colour = red
		}
		b.WriteString(colour + strings.Replace(strings.Join(lines, "\n"+indent), ":", ":"+plain, 1) + "\n")
		room -= len(lines)
	}
	return b.String()
}

// wrap breaks text into at most so many lines. Of a longer text the last of several lines shows the end,
// where the remedy is.
func wrap(text string, width, most int) (lines []string) {
	const gap = "..."
	text = ascii(text)
	for len(text) > width && len(lines) < most-1 {
		cut := strings.LastIndex(text[:width+1], " ")
		if cut < width/2 {
			cut = width
		}
		lines, text = append(lines, text[:cut]), strings.TrimPrefix(text[cut:], " ")
	}
	switch keep := width - len(gap); {
	case len(text) <= width:
	case most == 1:
		text = text[:keep] + gap
	default:
		text = gap + text[len(text)-keep:]
	}
	return append(lines, text)
}

// ascii escapes all else, as a console has few other letters and no two agree on their widths.
func ascii(text string) string {
	var b strings.Builder
	for _, r := range strings.ReplaceAll(diag.Printable(text), "…", "...") {
		if r <= unicode.MaxASCII {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}
