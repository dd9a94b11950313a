// Package reference keeps the manual in step with the programs.
// `go test ./test/reference -update` rewrites the tables of docs/reference.md.
package reference
