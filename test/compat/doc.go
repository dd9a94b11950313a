// Package compat builds each commit in releases.txt from git history, and tests that this tree
// keeps its promises to that release. The tests need the build tag compat: run `make compat`.
package compat
