// Package faults tries to break the built programs: with kills, full disks, floods and time.
// `make test` runs a short form, and `make faults` the whole.
package faults
