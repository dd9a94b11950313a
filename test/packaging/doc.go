// Package packaging tests the ways in which the programs reach a host: make install, the
// packages, the installer and the systemd units. Everything is installed into scratch
// roots, and a stand-in records what systemctl is asked.
package packaging
