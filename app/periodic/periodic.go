// Package periodic repeats work at an interval.
package periodic

import (
	"context"
	"time"
)

// Every calls work at once, and then at each interval until ctx ends.
func Every(ctx context.Context, interval time.Duration, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		work()
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}
