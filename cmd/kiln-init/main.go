//go:build linux

// Command kiln-init is the init of a kiln image's initramfs.
package main

import (
	"fmt"
	"os"

	"kiln/overlay/boot"
)

func main() {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "kiln-init: this program runs only as the init of a kiln image")
		os.Exit(2)
	}
	boot.Main()
}
