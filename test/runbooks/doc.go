// Package runbooks follows docs/runbooks.md and docs/backup.md with the built programs.
package runbooks
