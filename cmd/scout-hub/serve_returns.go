package main

import (
	"context"
	"sync/atomic"
	"time"
)

// countWaiting returns a gauge that keeps its last value while the database does not answer.
func (h *hub) countWaiting(ctx context.Context) func() int {
	var last atomic.Int64
	return func() int {
		if h.watch.Unreachable() {
			return int(last.Load())
		}
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		waiting := 0
		for _, err := range h.storage.store.Returning(ctx) {
			if err != nil {
				return int(last.Load())
			}
			waiting++
		}
		last.Store(int64(waiting))
		return waiting
	}
}
