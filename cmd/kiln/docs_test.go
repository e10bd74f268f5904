package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"kiln/boards"
	"kiln/e2e/clitest"
	"kiln/image"
	"kiln/internal/cli"
	"kiln/overlay"
)

func TestCommandPage(t *testing.T) {
	clitest.CheckPage(t, newRootCommand(), "../../docs/reference/kiln.md")
}

// manual returns the text of the README and of each page, by its path from the project's top.
func manual(t *testing.T) map[string]string {
	t.Helper()
	files, _ := filepath.Glob("../../docs/*.md")
	reference, _ := filepath.Glob("../../docs/reference/*.md")
	pages := map[string]string{}
	for _, file := range slices.Concat(files, reference, []string{"../../README.md"}) {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		pages[strings.TrimPrefix(file, "../../")] = string(text)
	}
	return pages
}

// eachExample runs try as a subtest on each of the manual's blocks in a language.
func eachExample(t *testing.T, language string, try func(t *testing.T, page, block string)) {
	t.Helper()
	fenced, found := regexp.MustCompile("(?s)```"+language+"\n(.*?)```"), 0
	for page, text := range manual(t) {
		for _, m := range fenced.FindAllStringSubmatch(text, -1) {
			found++
			t.Run(page, func(t *testing.T) { try(t, page, m[1]) })
		}
	}
	if found == 0 {
		t.Fatalf("the manual has no %s block", language)
	}
}

func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

var configPages = []string{"cloud-config.md", "from-k3os.md", "installer.md", "k3s-settings.md", "upgrades.md"}

// namedBySpecs are the files that the manual's specs expect beside them.
var namedBySpecs = []string{
	"hello.yaml", "cni.yaml", "defaults.yaml", "policy/a.yaml", "files/etc/motd", "saved.tar.gz", "build/oci/index.json",
	"assets/k3s-amd64", "assets/k3s-airgap-images-amd64.tar.zst",
}

func TestYAMLExamplesLoad(t *testing.T) {
	eachExample(t, "yaml", func(t *testing.T, page, block string) {
		dir := t.TempDir()
		file := filepath.Join(dir, "kiln.yaml")
		block = strings.ReplaceAll(block, "replace-this-", "k7q2-") // as a user would
		var err error
		switch page := filepath.Base(page); {
		case slices.Contains(configPages, page):
			if found := overlay.Translate([]overlay.Source{{Name: page, Data: []byte(block)}}, nil).Diagnostics; len(found) > 0 {
				t.Error(found)
			}
		case page == "boards.md":
			writeFiles(t, dir, map[string]string{"kiln.yaml": block})
			_, err = boards.Load(file)
		default:
			if !strings.Contains(block, "\nname: ") {
				block += "name: example\n"
			}
			files := map[string]string{"kiln.yaml": strings.ReplaceAll(block, "<64 hex digits>", strings.Repeat("a", 64))}
			for _, name := range namedBySpecs {
				files[name] = ""
			}
			writeFiles(t, dir, files)
			_, err = image.Translate(file, nil)
		}
		if err != nil {
			t.Errorf("%s\n%v", block, err)
		}
	})
}

var (
	kilnCall = regexp.MustCompile(`(?m)(?:^|sudo |&& |or: )kiln ([^#&>\n]*)`)
	makeCall = regexp.MustCompile(`(?m)^make (\S+)`)
	// synopsis matches the marks of optional and repeated arguments.
	synopsis = regexp.MustCompile(`[\[\]]|\.\.\.`)
)

func TestShellExamplesParse(t *testing.T) {
	makefile, err := os.ReadFile("../../Makefile")
	if err != nil {
		t.Fatal(err)
	}
	eachExample(t, "sh", func(t *testing.T, _, block string) {
		if out, err := exec.Command("sh", "-n", "-c", block).CombinedOutput(); err != nil {
			t.Errorf("%s\n%s", block, out)
		}
		for _, m := range makeCall.FindAllStringSubmatch(block, -1) {
			if !strings.Contains(string(makefile), "\n"+m[1]+":") {
				t.Errorf("the Makefile has no target %s", m[1])
			}
		}
		for _, m := range kilnCall.FindAllStringSubmatch(block, -1) {
			if err := parseCall(strings.ReplaceAll(synopsis.ReplaceAllString(m[1], ""), " N ", " 2 ")); err != nil {
				t.Errorf("kiln %s: %v", m[1], err)
			}
		}
	})
}

func parseCall(line string) error {
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	cmd, args, err := root.Find(strings.Fields(line))
	if err != nil {
		return err
	}
	if err := cmd.ParseFlags(args); err != nil {
		return err
	}
	return cmd.ValidateArgs(cmd.Flags().Args())
}

func TestExplainPrintsItsExample(t *testing.T) {
	eachExample(t, "console", func(t *testing.T, _, block string) {
		dir := t.TempDir()
		writeFiles(t, dir, map[string]string{
			"etc/rancher/rke2/config.yaml":                   "cni: cilium\ndisable-kube-proxy: true\n",
			"etc/rancher/rke2/config.yaml.d/50-rancher.yaml": "{\n\"node-label\": [\"a=b\"],\n\"disable-kube-proxy\": false\n}\n",
		})
		call, want, _ := strings.Cut(strings.ReplaceAll(block, " /etc/", " "+dir+"/etc/"), "\n")
		var got strings.Builder
		root := newRootCommand()
		root.SetArgs(strings.Fields(strings.TrimPrefix(call, "$ kiln")))
		root.SetOut(&got)
		if status := cli.Run(t.Context(), root); status != 0 || got.String() != want {
			t.Errorf("got status %d and\n%s\nwant\n%s", status, &got, want)
		}
	})
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	link, heading := regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation := regexp.MustCompile(`[^\w -]`)
	for page, text := range pages {
		if page != "README.md" && !strings.Contains(pages["README.md"], "("+page+")") {
			t.Errorf("the README does not list %s", page)
		}
		for _, m := range link.FindAllStringSubmatch(text, -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			_, err := os.Stat("../../" + target)
			anchored := m[2] == "" || slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), func(h []string) bool {
				return m[2] == "#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
			})
			if err != nil || !anchored {
				t.Errorf("%s links to %s%s, which is not there", page, m[1], m[2])
			}
		}
	}
}
