package gobuild

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// imageGlibcMinor says that Debian 13 has glibc 2.41.
const imageGlibcMinor = 41

// missingLibc names what a program in dir needs of its C library that glibc 2.minor lacks.
// It is empty if nothing is lacking.
func missingLibc(dir string, minor int) (string, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	for _, file := range files {
		if file.IsDir() {
			continue
		}
		if missing, err := missingFrom(filepath.Join(dir, file.Name()), minor); missing != "" || err != nil {
			return missing, err
		}
	}
	return "", nil
}

func missingFrom(program string, minor int) (string, error) {
	f, err := elf.Open(program)
	if err != nil {
		return "", err
	}
	defer f.Close()
	libraries, err := f.ImportedLibraries()
	if err != nil || len(libraries) == 0 {
		return "", err
	}
	if !slices.Contains(libraries, "libc.so.6") {
		return libraries[0], nil
	}
	symbols, err := f.ImportedSymbols()
	if err != nil {
		return "", err
	}
	for _, symbol := range symbols {
		var needed int
		if _, err := fmt.Sscanf(symbol.Version, "GLIBC_2.%d", &needed); err == nil && needed > minor {
			return symbol.Version, nil
		}
	}
	return "", nil
}
