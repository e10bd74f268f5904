package debian

import (
	"cmp"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

const mirrorVariable = "KILN_DEBIAN_MIRROR"

// snapshot, in place of a mirror's URL, stands for Debian's snapshot archive.
const snapshot = "snapshot"

// Debian's own archives. Their content is signed, so plain HTTP serves, and proxies can cache it.
const (
	mainArchive     = "http://ftp.debian.org/debian"
	securityArchive = "http://security.debian.org/debian-security"
	snapshotArchive = "https://snapshot.debian.org/archive"
)

// mirror is the URL of an archive or, if that is snapshot, the archive's name there.
type mirror struct {
	base, archive string
	// named says that the user chose it for kiln, as at a closed site, so no other is asked.
	named bool
}

// packageURLs returns where to look, in turn, for a package that an index of the given day listed.
func (m mirror) packageURLs(day time.Time) []string {
	if m.named {
		return []string{m.url(day)}
	}
	return []string{m.url(day), mirror{base: snapshot, archive: m.archive}.url(day)}
}

// url returns the folder that holds dists and pool, as they were soon after the given day.
func (m mirror) url(day time.Time) string {
	if m.base != snapshot {
		return m.base
	}
	if day.IsZero() {
		day = time.Now()
	}
	// Any time names the last snapshot before it, and a day's index is taken in by the next noon.
	return snapshotArchive + "/" + m.archive + "/" + day.UTC().AddDate(0, 0, 1).Format("20060102") + "T120000Z"
}

func (a *Archive) mirror(suite string) mirror {
	return chooseMirror(suite, a.Mirrors, os.Getenv(mirrorVariable), os.DirFS("/"))
}

// chooseMirror takes the spec's mirror, else the environment's, else the host's, else Debian's own.
func chooseMirror(suite string, fromSpec map[string]string, fromEnv string, host fs.FS) mirror {
	base := cleanURL(cmp.Or(fromSpec["debian"], fromEnv))
	securityBase := cleanURL(fromSpec["debian-security"])
	named := base != "" || suite == security && securityBase != ""
	if base == "" {
		hostBase, hostSecurity := aptMirrors(host)
		base, securityBase = cmp.Or(hostBase, mainArchive), cmp.Or(securityBase, hostSecurity)
	}
	switch {
	case suite != security:
		return mirror{base, "debian", named}
	case securityBase != "":
		return mirror{securityBase, "debian-security", named}
	case base == snapshot:
		return mirror{snapshot, "debian-security", named}
	case base == mainArchive:
		return mirror{securityArchive, "debian-security", named}
	}
	return mirror{base + "-security", "debian-security", named}
}

func cleanURL(url string) string { return strings.TrimRight(strings.TrimSpace(url), "/") }

// aptSource is one entry of apt's sources.
type aptSource struct {
	uris, suites, components []string
	signedBy                 string
}

var debianSuites = []string{
	"bullseye", "bookworm", "trixie", "forky", "duke", "sid", "oldstable", "stable", "testing", "unstable",
}

// aptMirrors returns the first Debian mirror and security mirror in the host's apt sources.
func aptMirrors(host fs.FS) (base, securityBase string) {
	for _, source := range aptSources(host) {
		for _, suite := range source.suites {
			name, pocket, _ := strings.Cut(suite, "-")
			url := source.url(host)
			if url == "" || !slices.Contains(debianSuites, name) || !source.isDebian(url, pocket) {
				continue
			}
			if pocket == "security" {
				securityBase = cmp.Or(securityBase, url)
			} else {
				base = cmp.Or(base, url)
			}
		}
	}
	return base, securityBase
}

// isDebian tells Debian's archive from a vendor's that borrows its suites' names.
func (s aptSource) isDebian(url, pocket string) bool {
	if !slices.Contains(s.components, "main") {
		return false
	}
	if s.signedBy != "" {
		return strings.Contains(s.signedBy, "debian-archive")
	}
	return pocket == "updates" || pocket == "security" || strings.HasSuffix(url, "/debian")
}

// url returns the source's first web address. Debian's cloud images keep theirs in a list apart.
func (s aptSource) url(host fs.FS) string {
	for _, uri := range s.uris {
		candidates := []string{uri}
		if list, ok := strings.CutPrefix(uri, "mirror+file:"); ok {
			candidates = strings.Fields(readWithoutComments(host, strings.TrimLeft(list, "/")))
		}
		for _, url := range candidates {
			if strings.HasPrefix(url, "http://") || strings.HasPrefix(url, "https://") {
				return cleanURL(url)
			}
		}
	}
	return ""
}

func aptSources(host fs.FS) []aptSource {
	more, _ := fs.Glob(host, "etc/apt/sources.list.d/*") // the pattern is valid
	var sources []aptSource
	for _, name := range append([]string{"etc/apt/sources.list"}, more...) {
		switch {
		case strings.HasSuffix(name, ".list"):
			sources = append(sources, oneLineSources(readWithoutComments(host, name))...)
		case strings.HasSuffix(name, ".sources"):
			sources = append(sources, deb822Sources(readWithoutComments(host, name))...)
		}
	}
	return sources
}

// readWithoutComments gives nothing for a file that cannot be read, as on a host with no apt.
func readWithoutComments(host fs.FS, name string) string {
	data, _ := fs.ReadFile(host, name)
	var text strings.Builder
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			text.WriteString(line)
		}
	}
	return text.String()
}

func oneLineSources(text string) []aptSource {
	var sources []aptSource
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		var source aptSource
		words := strings.Fields(line)
		if len(words) > 1 && strings.HasPrefix(words[1], "[") {
			options, rest, _ := strings.Cut(line, "]")
			_, source.signedBy, _ = strings.Cut(options, "signed-by=")
			words = append(words[:1], strings.Fields(rest)...)
		}
		if len(words) >= 4 && words[0] == "deb" {
			source.uris, source.suites, source.components = words[1:2], words[2:3], words[3:]
			sources = append(sources, source)
		}
	}
	return sources
}

func deb822Sources(text string) []aptSource {
	var sources []aptSource
	for p := range paragraphs(text) {
		enabled := !slices.Contains([]string{"no", "false", "off", "0"}, strings.ToLower(p.field("Enabled")))
		if enabled && slices.Contains(p.words("Types"), "deb") {
			sources = append(sources, aptSource{p.words("URIs"), p.words("Suites"), p.words("Components"), p.field("Signed-By")})
		}
	}
	return sources
}
