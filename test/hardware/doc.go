// Package hardware runs the built programs with their keys in swtpm and SoftHSM.
package hardware
