// Package workloads runs the built programs with other people's software as their workloads, and
// with callers that must get nothing.
package workloads
