package main

import (
	"os"
	"runtime/debug"
)

// tuneGC lets the heap grow by a quarter between collections. By default Go waits for 4 MiB, several times what
// Scout holds, and every host would keep that much garbage resident.
func tuneGC() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(25)
	}
}
