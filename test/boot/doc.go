// Package boot runs the packages, the installer and the units on a booted Debian: its own kernel
// and systemd, emulated by QEMU, with swtpm as /dev/tpmrm0 and no network.
package boot
