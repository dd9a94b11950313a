// Package packaging holds the files that make scout a system service. The packages and
// `make install` copy them from here, and the installer carries the same ones.
package packaging

import _ "embed" // for the files below

// Unit is the systemd service, which runs /usr/bin/scout.
//
//go:embed scout.service
var Unit string

// FilesUnit is the template of the service that keeps a user's identity in files.
//
//go:embed scout-files@.service
var FilesUnit string

// Users declares the service's user, for systemd-sysusers.
//
//go:embed sysusers.conf
var Users string

// Directories declares the data directory, for systemd-tmpfiles.
//
//go:embed tmpfiles.conf
var Directories string
