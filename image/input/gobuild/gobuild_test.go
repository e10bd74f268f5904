package gobuild

import (
	"archive/zip"
	"bytes"
	"debug/elf"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"kiln/image/input/cache"
	"kiln/image/spec/lock"
	"kiln/internal/progress"
	"kiln/k3s/recipe"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q in it", err, want)
	}
}

func newCompiler(t *testing.T) Compiler {
	t.Setenv("GOPROXY", "off")
	return Compiler{Cache: must(cache.Open(t.TempDir())), Lock: lock.New(filepath.Join(t.TempDir(), "kiln.lock"))}
}

func source(body string) fstest.MapFS {
	return fstest.MapFS{
		"go.mod":            {Data: []byte("module example\n\ngo 1.26\n")},
		"cmd/hello/main.go": {Data: []byte("package main\n\nfunc main() { " + body + " }\n")},
	}
}

func output(program string) string { return string(must(exec.Command(program).CombinedOutput())) }

func TestFromFSDependsOnlyOnTheSource(t *testing.T) {
	compile := func(c Compiler, files fstest.MapFS) string {
		return filepath.Join(must(c.FromFS(t.Context(), files, runtime.GOARCH, "./cmd/hello")), "hello")
	}
	c, files := newCompiler(t), source(`print("one")`)
	first := compile(c, files)
	files["cmd/hello/main_test.go"] = &fstest.MapFile{Data: []byte("anything")}
	if compile(c, files) != first {
		t.Error("a test file changed the key")
	}
	if got := output(first) + output(compile(c, source(`print("two")`))); got != "onetwo" {
		t.Errorf("the programs print %q", got)
	}
	if changes := c.Lock.Changes(true); len(changes) != 1 || !strings.HasPrefix(changes[0], "add toolchain go1.") {
		t.Errorf("the lock gains %q", changes)
	}

	settings := filepath.Join(t.TempDir(), "env")
	if err := writeFile(settings, []byte("GOFLAGS=-race\nGOAMD64=v3\n")); err != nil {
		t.Fatal(err)
	}
	variables := map[string]string{
		"GOENV": settings, "GOFLAGS": "-mod=vendor -cover", "GOWORK": "/absent/go.work", "GOOS": "windows",
	}
	for name, value := range variables {
		t.Setenv(name, value)
	}
	if !bytes.Equal(must(os.ReadFile(first)), must(os.ReadFile(compile(newCompiler(t), files)))) {
		t.Error("the user's Go settings changed the program")
	}
}

func TestErrors(t *testing.T) {
	c := newCompiler(t)
	_, err := c.FromFS(t.Context(), source("absent()"), runtime.GOARCH, "./cmd/hello")
	wantError(t, err, "undefined: absent")

	t.Setenv("KILN_CC_ARM64", "absent-gcc")
	_, err = c.FromRecipe(t.Context(), recipe.K3s(), "arm64")
	wantError(t, err, "the C compiler absent-gcc for linux/arm64 does not run")

	t.Setenv("PATH", t.TempDir())
	_, err = c.FromRecipe(t.Context(), recipe.K3s(), "amd64")
	wantError(t, err, "there is no go command")
}

// publish puts a module into a folder that serves as a proxy.
func publish(t *testing.T, proxy, path string, files map[string]string) {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, text := range files {
		must(must(w.Create(path + "@v1.0.0/" + name)).Write([]byte(text)))
	}
	base := filepath.Join(proxy, path, "@v", "v1.0.0")
	if err := errors.Join(w.Close(), writeFile(base+".zip", archive.Bytes()),
		writeFile(base+".mod", []byte(files["go.mod"])),
		writeFile(base+".info", []byte(`{"Version": "v1.0.0"}`))); err != nil {
		t.Fatal(err)
	}
}

func TestFromRecipeRepeatsReplacesAndChecksTheHash(t *testing.T) {
	c, proxy, modules := newCompiler(t), t.TempDir(), t.TempDir()
	t.Setenv("GOPROXY", "file://"+proxy)
	t.Setenv("GOSUMDB", "off")
	t.Setenv("GOMODCACHE", modules)
	t.Cleanup(func() { must(exec.Command("go", "clean", "-modcache").Output()) })
	publish(t, proxy, "kiln.example/fork", map[string]string{
		"go.mod": "module kiln.example/lib\n", "lib.go": `package lib; const Name = "fork "`,
	})
	publish(t, proxy, "kiln.example/app", map[string]string{
		"go.mod": "module kiln.example/app\ngo 1.26\nrequire kiln.example/lib v1.0.0\n" +
			"replace kiln.example/lib => kiln.example/fork v1.0.0\n",
		"main.go":    `package main; import "kiln.example/lib"; var version string; func main() { print(lib.Name, version) }`,
		"data/a.txt": "data",
	})
	p := recipe.Program{
		Name: "app", Modules: []recipe.Module{{Path: "kiln.example/app", Version: "v1.0.0", Sum: "h1:other"}},
		Packages: []string{"kiln.example/app"}, Vars: map[string]string{"main.version": "v1"}, Data: []string{"data"},
	}
	_, err := c.FromRecipe(t.Context(), p, runtime.GOARCH)
	wantError(t, err, "not the expected h1:other")

	p.Modules[0].Sum = string(must(os.ReadFile(filepath.Join(modules,
		"cache/download/kiln.example/app/@v/v1.0.0.ziphash"))))
	dir := must(c.FromRecipe(t.Context(), p, runtime.GOARCH))
	got := output(filepath.Join(dir, "app")) + " " + string(must(os.ReadFile(filepath.Join(dir, "data/a.txt"))))
	if got != "fork v1 data" {
		t.Errorf("got %q", got)
	}
}

func TestNewerGlibcGivesAStaticProgram(t *testing.T) {
	p := recipe.Program{
		Name: "hello", CGO: true,
		Main: "package main\n\n// int one() { return 1; }\nimport \"C\"\n\nfunc main() { print(C.one()) }\n",
	}
	b := build{
		toolchain: must(newCompiler(t).toolchain(t.Context(), p, runtime.GOARCH)), recipe: p, work: t.TempDir(),
		out: t.TempDir(),
	}
	must(b.toolchain.writeModule(t.Context(), b.work, p))
	step := progress.New(nil).Start("", 0)
	defer step.End()
	if err := b.link(t.Context(), step); err != nil {
		t.Fatal(err)
	}
	program := filepath.Join(b.out, "hello")
	for _, c := range []struct {
		glibcMinor int
		static     bool
	}{{1000, false}, {1, true}} {
		if err := b.fitLibc(t.Context(), step, c.glibcMinor); err != nil {
			t.Fatal(err)
		}
		libraries := must(must(elf.NewFile(bytes.NewReader(must(os.ReadFile(program))))).ImportedLibraries())
		if static := len(libraries) == 0; static != c.static || output(program) != "1" {
			t.Errorf("for glibc 2.%d the program links %q", c.glibcMinor, libraries)
		}
	}
}
