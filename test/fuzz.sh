#!/bin/sh
# Runs every fuzz test in the tree, or those that match a pattern, for a time each, one to a core.
# A finding is left under its package's testdata/fuzz, where `go test` keeps trying it.
set -eu
cd "$(dirname "$0")/.."
export FUZZTIME="${FUZZTIME:-2m}"

# Go 1.26 can report the end of -fuzztime as a failure (go.dev/issue/75804). Such a run is repeated once.
# shellcheck disable=SC2016 # it is expanded by the shell that runs it
one='
fuzz() { log=$(go test -run "^\$" -fuzz "^$2\$" -fuzztime "$FUZZTIME" -fuzzminimizetime 5s -parallel 1 "$1" 2>&1); }
if fuzz "$@" || { printf "%s\n" "$log" | grep -qx "    context deadline exceeded" && fuzz "$@"; }; then
	echo "ok   $1 $2: $(echo "$log" | grep -o "execs: [0-9]*" | tail -n 1)"
else
	printf "FAIL %s %s\n%s\n" "$1" "$2" "$log"
	exit 1
fi'
grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9]*' . | sort | sed 's|/[^/]*:func||' | grep -E "${1:-.}" |
	xargs -L 1 -P "${JOBS:-$(nproc)}" sh -c "$one" sh
