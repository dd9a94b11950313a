package rig

import "testing"

// OK ends the test on an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Check panics on an error. It is for set-up that has no test at hand.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Must is Check, for a call that also gives a value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}
