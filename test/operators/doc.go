// Package operators tests logins, remote commands, settings and the audit log against the
// built programs. "Afar" is one of this machine's own addresses that is not loopback.
package operators
