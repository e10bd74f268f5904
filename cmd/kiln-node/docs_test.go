//go:build linux

package main

import (
	"testing"

	"kiln/e2e/clitest"
)

func TestCommandPage(t *testing.T) {
	clitest.CheckPage(t, newRootCommand(), "../../docs/reference/kiln-node.md")
}
