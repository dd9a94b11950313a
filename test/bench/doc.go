// Package bench measures the built programs against their targets. `make bench` runs it, and
// docs/performance.md gives the method and the figures.
package bench
