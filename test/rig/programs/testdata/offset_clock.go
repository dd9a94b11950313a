package main

import (
	"os"
	"sync/atomic"
	"time"
	"unsafe"
)

// This file is added to scout-hub for tests. It offsets the clock by the duration in a file.
func init() {
	var offset atomic.Int64
	read := func() {
		text, _ := os.ReadFile(os.Getenv("TEST_CLOCK_FILE"))
		if d, err := time.ParseDuration(string(text)); err == nil {
			offset.Store(int64(d))
		}
	}
	read()
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			read()
		}
	}()
	systemNow = func() time.Time {
		// Setting a machine's clock leaves the monotonic reading alone, and package time has no call for that.
		type layout struct {
			wall      uint64
			monotonic int64
		}
		actual := time.Now()
		moved := actual.Add(time.Duration(offset.Load()))
		(*layout)(unsafe.Pointer(&moved)).monotonic = (*layout)(unsafe.Pointer(&actual)).monotonic
		return moved
	}
}
