//go:build !linux

package format

import "os"

func holeAt(*os.File, int64) int64 { return 0 }
