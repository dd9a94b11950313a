// Package console tests the web console in Chromium, against a real Hub with real Scouts.
// `go test -artifacts` saves a screenshot of each page.
package console
